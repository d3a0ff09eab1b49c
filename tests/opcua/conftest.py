import pytest

from tests.opcua.rig import Cable, Plc, Watcher, new_server
from tocsin_agent.sources.opcua import source


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def server():
    async with (running := await new_server()):
        yield running


@pytest.fixture
def plc(server):
    return Plc(server)


@pytest.fixture
def watcher(plc, tmp_path):
    return Watcher(plc.url, tmp_path)


@pytest.fixture
async def cable(server):
    relay = Cable(server.endpoint.port)
    await relay.plug()
    yield relay
    await relay.cut()


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(source, "RETRY_SECONDS", 0.1)
