"""The agent as users run it: its own process, commanded through its command line."""

import json
import signal
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from tests.support.waiting import wait_for
from tocsin_agent.cli import main
from tocsin_agent.control import ask
from tocsin_schemas.config import load_config
from tocsin_schemas.errors import TocsinError


class Agent:
    """`with Agent(config) as agent:` has it running, with every connection up if `connected`."""

    def __init__(self, config: Path, *, connected=True, prefix=(), **popen):
        self.config, self.log_path = config, config.with_suffix(".log")
        self._state_dir, self._connected = load_config(config).state_dir, connected
        self._command = [*prefix, sys.executable, "-m", "tocsin_agent", "run", config]
        self._popen = popen

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()
        print(self.log)
        assert "Traceback" not in self.log

    @property
    def log(self):
        return self.log_path.read_text()

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log, **self._popen)
        wait_for(self._ready, "the agent")
        return self

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def status(self):
        return ask(self._state_dir, "status")

    def unit(self, name=None):
        units = self.status()["units"]
        return units[name or next(iter(units))]

    def command(self, *words):
        """Run `tocsin-agent WORDS --config ...`. The result has `exit_code` and `output`."""
        words = [*map(str, words), "--config", str(self.config)]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    def must(self, *words):
        result = self.command(*words)
        assert result.exit_code == 0, result.output
        return result.output

    def audit(self):
        return [json.loads(line) for line in self.must("audit", "--json").splitlines()]

    def _ready(self):
        assert self.process.poll() is None, self.log
        try:
            status = self.status()
        except TocsinError:
            return False
        links = (status["scada"], *status["sources"].values())
        return not self._connected or all(link["connected"] for link in links)
