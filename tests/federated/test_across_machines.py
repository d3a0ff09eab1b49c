"""The commands of docs/federated.md, with Flower's own processes on loopback."""

import json
import os
import ssl
import subprocess
import sys
from contextlib import ExitStack

import httpx
import psutil
import pytest

from tests.support.brokers import free_port
from tests.support.sites import alarm_names, saved, site_rows, tocsin
from tocsin_agent.models.model import load_model

FAULTS = ["leak", "jam", "surge"]


@pytest.fixture
def start(tmp_path):
    """Starts `tocsin federate ...`, with its own and Flower's files inside the test's folder."""
    (tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary"), "HOME": str(tmp_path)}
    with ExitStack() as running:

        def start(*words):
            command = [sys.executable, "-m", "tocsin_trainer", "federate", *map(str, words)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = running.enter_context(
                subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)
            )
            running.callback(process.kill)
            return process

        yield start


def read_until(process, text):
    said = ""
    while text not in said:
        line = process.stdout.readline()
        assert line, said
        said += line
    return said


def ended(process, code=0):
    said = process.stdout.read()
    assert process.wait() == code, said
    assert "Traceback" not in said
    return said


def edited(invitation, other, field, to):
    fields = json.loads(invitation.read_text()) | {field: json.loads(other.read_text())[field]}
    to.write_text(json.dumps(fields))
    return to


@pytest.mark.timeout(600)
def test_invited_sites_train_over_tls_and_others_are_kept_out(tmp_path, start):
    address, keys, others = f"127.0.0.1:{free_port()}", tmp_path / "keys", tmp_path / "others"
    rows = {
        "north": site_rows(1, ["leak", "jam"] * 2),
        "south": site_rows(2, ["leak", "surge"] * 2),
        "east": site_rows(3, FAULTS),
        "west": site_rows(4, FAULTS).drop("flow"),
    }
    for folder in (keys, others):
        tocsin("federate", "invite", *rows, "--address", address, "--out", folder)
    for name in rows:
        saved(tmp_path / name, rows[name])

    def join(name, invitation=None):
        invitation = invitation or keys / f"{name}.invitation"
        return start("join", invitation, name, "--out", f"{name}.onnx")

    coordinator = start("serve", keys, "--out", "shared.onnx", "--rounds", 3, "--epochs", 8)
    read_until(coordinator, "Waiting")
    north, foreign = keys / "north.invitation", others / "north.invitation"
    uninvited = join("north", edited(north, foreign, "private_key", tmp_path / "uninvited"))
    trust = ssl.create_default_context(cadata=json.loads(north.read_text())["certificate"])
    for call in ("register-node", "start-run"):
        assert httpx.post(f"https://{address}/v1/control/{call}", verify=trust).status_code == 403
    words = "join", foreign, tmp_path / "north", "--out", tmp_path / "none.onnx"
    assert "certificate is not the one" in tocsin("federate", *words, fails=True)
    assert "does not know this site's key" in ended(uninvited, 1)

    sites = {name: join(name) for name in rows}
    assert "site west is refused: its tags differ" in ended(sites["west"], 1)
    read_until(sites["east"], "Round 2")
    flowers = [psutil.Process(each.pid).children()[0] for each in (coordinator, sites["east"])]
    sites["east"].kill()

    said = ended(coordinator)
    assert "site west is refused" in said and "Site east took part in" in said
    for name in ("north", "south"):
        ended(sites[name])
        assert (tmp_path / f"{name}.onnx").read_bytes() == (tmp_path / "shared.onnx").read_bytes()
    conditions = load_model(tmp_path / "shared.onnx").card.conditions
    assert [each.name for each in conditions] == ["north", "south"]
    assert alarm_names(tmp_path / "north.onnx", 1, FAULTS) == FAULTS
    assert not any(each.is_running() and each.status() != "zombie" for each in flowers)
    assert not list((tmp_path / "temporary").glob("tocsin-*"))


def test_keys_are_private_and_never_overwritten(tmp_path):
    words = "federate", "invite", "a", "b", "--address", "localhost:9092", "--out", tmp_path / "k"
    tocsin(*words)
    before = {path: path.read_bytes() for path in (tmp_path / "k").iterdir()}
    assert {path.stat().st_mode & 0o777 for path in before} == {0o600}
    assert "in use" in tocsin(*words, fails=True)
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("a", "b", "--address", "localhost"), "as in hub.example.com:9092"),
        (("a", "A", "--address", "localhost:1"), "at least two sites"),
        (("a", "../b", "--address", "localhost:1"), "letters, digits"),
    ],
)
def test_a_bad_invitation_is_not_written(tmp_path, words, cause):
    assert cause in tocsin("federate", "invite", *words, "--out", tmp_path / "k", fails=True)
    assert not (tmp_path / "k").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("time,flow", "not a site's invitation"), ('{"format_version": 2}', "needs a newer Tocsin")],
)
def test_a_file_that_is_no_invitation_is_refused(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    words = "federate", "join", tmp_path / "file", "rows.csv", "--out", tmp_path / "m.onnx"
    assert cause in tocsin(*words, fails=True)
