"""Against a server that is not ours: secured, with one session and ten items per call at most."""

import asyncio
import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from tests.opcua.rig import START, Cable, Watcher
from tests.support.brokers import free_port
from tests.support.waiting import until
from tocsin_agent.sources.opcua import browse, source
from tocsin_agent.sources.opcua import server as opening
from tocsin_agent.sources.opcua.certificates import own_identity
from tocsin_schemas.errors import TocsinError

pytestmark = pytest.mark.anyio
SCRIPT = Path(__file__).parents[1] / "interop" / "opcua" / "server.js"


class NodeServer:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"

    def start(self):
        command = ["node", SCRIPT, self.folder, str(self.port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes)
        certificate = x509.load_pem_x509_certificate(Path(self._answer()).read_bytes())
        self.fingerprint = certificate.fingerprint(hashes.SHA256()).hex()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def tell(self, command, **options):
        print(json.dumps({"command": command, **options}), file=self.process.stdin, flush=True)
        return self._answer()

    def add(self, tag, value, kind="Double", fastest=0):
        self.tell("add", tag=tag, type=kind, fastest=fastest)
        self.write(tag, [(START, value)])
        return {tag: f"nsu=urn:plant;s=Mill.{tag}"}

    def write(self, tag, samples, status="Good"):
        self.tell("write", tag=tag, samples=samples, status=status)

    def _answer(self):
        line = next(line for line in self.process.stdout if line.startswith("answer "))
        return json.loads(line.removeprefix("answer "))


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if not (shutil.which("node") and (SCRIPT.parent / "node_modules").is_dir()):
        pytest.skip("node-opcua is absent: run `npm install` in tests/interop/opcua")
    server = NodeServer(tmp_path_factory.mktemp("node-opcua"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def trusted(node, tmp_path_factory):
    """Makes a source that the server lets in, unless the config is changed."""
    state = tmp_path_factory.mktemp("state")
    (password := state / "password").write_text("sésame\n", encoding="utf-8")
    node.tell("trust", file=str(own_identity(state).path), **{"as": "client"})
    config = {"security": "encrypt", "username": "tocsin", "password_file": password}

    def watcher(url=node.url, **changes):
        return Watcher(url, state, **{**config, "fingerprint": node.fingerprint, **changes})

    return watcher


async def test_the_way_in_is_spelt_out_step_by_step(node, trusted, tmp_path):
    async def refusal(watcher):
        with pytest.raises(TocsinError) as caught:
            await watcher.source.run()
        return str(caught.value)

    assert f'fingerprint = "{node.fingerprint}"' in await refusal(trusted(fingerprint=None))
    assert 'security = "encrypt"' in await refusal(trusted(security="none"))
    stranger = Watcher(node.url, tmp_path, security="encrypt", fingerprint=node.fingerprint)
    assert f"add {tmp_path / 'opcua-client.der'} to its trusted" in await refusal(stranger)
    assert "`username`" in await refusal(trusted(username=None, password_file=None))
    (wrong := tmp_path / "wrong").write_text("hunter2")
    text = await refusal(trusted(password_file=wrong))
    assert "refused the login" in text
    assert "hunter2" not in text


@pytest.mark.parametrize("security", ["encrypt", "sign"])
@pytest.mark.parametrize("policy", opening._POLICIES[:3], ids=lambda policy: policy.__name__)
async def test_each_policy_carries_values(node, trusted, monkeypatch, security, policy):
    monkeypatch.setattr(opening, "_POLICIES", (policy,))
    tag = security + policy.__name__
    async with trusted(security=security).watching(node.add(tag, 1.5)) as watcher:
        assert await watcher.hears(tag, 1.5) == START
    assert watcher.health.error == ""


async def test_a_user_certificate_logs_in(node, trusted, tmp_path):
    user = own_identity(tmp_path)
    node.tell("trust", file=str(user.path), **{"as": "user"})
    files = {"user_cert_file": user.path, "user_key_file": tmp_path / "opcua-client.key"}
    watcher = trusted(username=None, password_file=None, **files)
    async with watcher.watching(node.add("as_user", 2.0)):
        await watcher.hears("as_user", 2.0)


async def test_every_type_over_more_tags_than_one_call_takes(node, trusted):
    values = {"Boolean": True, "SByte": -5, "Byte": 200, "Int16": -300, "UInt16": 60_000}
    values |= {"Int32": -70_000, "UInt32": 4_000_000_000, "Float": 1.5, "Double": -2.25}
    values |= {"Int64": 7, "UInt64": 8}
    addresses = {}
    for kind, value in values.items():
        addresses |= node.add(kind, value, kind)
    async with trusted().watching(addresses) as watcher:
        for kind, value in values.items():
            await watcher.hears(kind, value)


async def test_recorded_data_arrives_whole_across_renewals_of_the_channel(
    node, trusted, monkeypatch
):
    monkeypatch.setattr(opening, "CHANNEL_SECONDS", 4)
    rows = [(START + 180_000 * n, float(n // 2)) for n in range(3000)]
    async with trusted().watching(node.add("recorded", 0.0), period=180_000) as watcher:
        await watcher.hears("recorded", 0.0)
        for start in range(1, len(rows), 25):  # 50 ms apiece, so they outlast the first keys
            node.write("recorded", part := rows[start : start + 25])
            await watcher.hears("recorded", part[-1][1])
    assert watcher.samples["recorded"] == rows
    assert watcher.connections == 1


async def test_a_bad_status_an_overflow_and_a_tag_that_vanishes(node, trusted):
    async with trusted().watching(node.add("moody", 1.0)) as watcher:
        await watcher.hears("moody", 1.0)
        node.write("moody", [(START + 1, 42.0)], "BadSensorFailure")
        await watcher.hears("moody", "bad_quality")
        node.write("moody", [(START + n, float(n)) for n in range(2, 5100)])  # it queues 5,000
        await watcher.hears("moody", 5099.0)
        assert watcher.health.refused == 1
        node.tell("remove", tag="moody")
        await watcher.hears("moody", "missing")
        node.add("moody", 3.0)
        await watcher.hears("moody", 3.0)


async def test_a_server_that_polls_is_not_asked_to_hurry(node, trusted, caplog):
    addresses = node.add("pushed", 1.0) | node.add("polled", 1.0, fastest=10)
    addresses |= node.add("slow", 1.0, fastest=5000)
    async with trusted().watching(addresses, period=1000) as watcher:
        await watcher.hears("polled", 1.0)
        assert dict(node.tell("sampling")).items() >= {"pushed": 0, "polled": 500}.items()
        watcher.source.bind(watcher.bindings(addresses, period=400))
        await until(lambda: dict(node.tell("sampling"))["polled"] == 200)
    assert "Mill.slow' is sampled only every 5 s" in caplog.text
    async with trusted(sampling=0.25).watching(addresses) as watcher:
        await watcher.hears("pushed", 1.0)
        assert dict(node.tell("sampling")).items() >= {"pushed": 250, "polled": 250}.items()


async def test_the_only_session_is_won_back_after_a_broken_link(node, trusted, monkeypatch):
    monkeypatch.setattr(opening, "SESSION_SECONDS", 600)
    await (cable := Cable(node.port)).plug()
    async with trusted(cable.url).watching(node.add("level", 1.0)) as watcher:
        await watcher.hears("level", 1.0)
        await cable.cut()
        node.write("level", [(START + 1, 2.0)])
        await cable.plug()
        await watcher.hears("level", 2.0)
    await cable.cut()


async def test_data_returns_after_a_freeze_and_after_a_restart(node, trusted, monkeypatch):
    monkeypatch.setattr(source, "GRACE_SECONDS", 1)
    async with trusted().watching(node.add("flow", 1.0)) as watcher:
        await watcher.hears("flow", 1.0)
        node.process.send_signal(signal.SIGSTOP)
        await until(lambda: watcher.health.error == "the server has gone silent")
        node.process.send_signal(signal.SIGCONT)
        node.write("flow", [(START + 1, 2.0)])
        await watcher.hears("flow", 2.0)
        node.kill()
        await asyncio.to_thread(node.start)
        node.add("flow", 3.0)
        await watcher.hears("flow", 3.0)


async def test_browsing_finds_every_variable_and_none_of_the_server_s_own(
    node, trusted, monkeypatch
):
    monkeypatch.setattr(browse, "PAGE", 7)
    tags = [f"many{n:02}" for n in range(30)]
    addresses = [node.add(tag, 4.0)[tag] for tag in tags]
    async with trusted().source._server.session() as session:
        found = await browse.variables(session)
        many = [each for each in found if each.path[-1] in tags]
        assert await browse.values(session, many) == [4.0] * 30
    assert [each.address for each in many] == addresses
    assert {each.path[0] for each in found} == {"Mill"}
