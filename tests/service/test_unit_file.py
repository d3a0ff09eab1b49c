import shutil
import subprocess
import sys
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "systemd/tocsin-agent.service"

pytestmark = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is absent")


def analyze(*words):
    return subprocess.run(["systemd-analyze", *words], capture_output=True, text=True)


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    copy = tmp_path / UNIT.name
    copy.write_text(UNIT.read_text().replace("/opt/tocsin/bin", str(Path(sys.executable).parent)))
    result = analyze("verify", "--recursive-errors=no", copy)
    assert (result.returncode, result.stderr) == (0, "")


def test_its_exposure_is_at_most_two():
    result = analyze("security", "--offline=true", "--threshold=20", UNIT)
    assert result.returncode == 0, result.stdout
