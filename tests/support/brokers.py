"""Brokers for tests. Each has `url`, `port`, `protocol`, and `stop()` and `start()` on one port."""

import getpass
import os
import shutil
import socket
import subprocess

import pytest

from tests.support.waiting import wait_for
from tocsin_trainer.plant.broker import EmbeddedBroker
from tocsin_trainer.plant.client import Client

__all__ = ["Client", "EmbeddedBroker", "Mosquitto", "chosen_broker", "free_port"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def chosen_broker(folder):
    if os.environ.get("TOCSIN_TEST_BROKER") == "mosquitto":
        return Mosquitto(folder)
    return EmbeddedBroker()


class Mosquitto:
    """Runs inside a `with`. `extra_config` follows the listener's line, and overrides ours."""

    protocol = "5"

    def __init__(self, folder, extra_config=""):
        self._program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
        if not self._program:
            pytest.skip("Mosquitto is not installed")
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.log = folder / "mosquitto.log"
        self._config = folder / "mosquitto.conf"
        self._process = None
        folder.mkdir(parents=True, exist_ok=True)
        defaults = {
            "user": getpass.getuser(),  # as root it would become a user who cannot read `folder`
            "allow_anonymous": "true",
            "set_tcp_nodelay": "true",
            "max_queued_messages": 0,  # past its default of 1,000 it drops a slow client's messages
        }
        given = {line.split()[0] for line in extra_config.splitlines() if line.strip()}
        lines = [f"{key} {value}" for key, value in defaults.items() if key not in given]
        lines += [f"listener {self.port} 127.0.0.1", extra_config, ""]
        self._config.write_text("\n".join(lines))

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [self._program, "-c", self._config], stdout=log, stderr=log
            )
        wait_for(self._listens, "Mosquitto to listen")

    def _listens(self):
        assert self._process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        """Kill it, even if it is frozen."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
