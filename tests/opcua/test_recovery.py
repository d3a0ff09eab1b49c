import asyncio

import pytest
from asyncua import ua
from asyncua.common.utils import ServiceError

from tests.opcua.rig import START, Cable, Plc, Watcher
from tests.support.brokers import free_port
from tests.support.waiting import until
from tocsin_agent.sources.opcua import server as opening
from tocsin_agent.sources.opcua import source, subscription
from tocsin_schemas.errors import TocsinError

pytestmark = pytest.mark.anyio


def sessions(server):
    return len(server.iserver._external_sessions)


async def test_a_server_that_is_down_at_the_start_and_again_later(plc, tmp_path):
    await plc.add("flow", 1.0)
    cable = Cable(plc.server.endpoint.port)
    async with Watcher(cable.url, tmp_path).watching({"flow": plc.address("flow")}) as watcher:
        await until(lambda: watcher.health.error == f"cannot reach {cable.url}: Connection refused")
        await cable.plug()
        await watcher.hears("flow", 1.0)
        await cable.cut()
        await plc.write("flow", 2.0, START + 1)
        await cable.plug()
        await watcher.hears("flow", 2.0)
    await cable.cut()
    assert watcher.connections == 2


async def test_a_frozen_server_is_noticed_and_left_holding_one_session(
    plc, cable, tmp_path, monkeypatch
):
    monkeypatch.setattr(source, "GRACE_SECONDS", 0)
    monkeypatch.setattr(subscription, "KEEP_ALIVE_MS", 100)
    monkeypatch.setattr(opening, "GREETING_SECONDS", 0.5)
    await plc.add("flow", 1.0)
    before = sessions(plc.server)
    async with Watcher(cable.url, tmp_path).watching({"flow": plc.address("flow")}) as watcher:
        await watcher.hears("flow", 1.0)
        cable.moving.clear()
        await until(lambda: watcher.health.error == "the server has gone silent")
        await until(lambda: "does not answer" in watcher.health.error)
        await plc.write("flow", 2.0, START + 1)
        cable.moving.set()
        await watcher.hears("flow", 2.0)
        await until(lambda: sessions(plc.server) <= before + 1)


async def test_a_subscription_that_the_server_drops_is_made_again(plc, watcher, monkeypatch):
    monkeypatch.setattr(source, "GRACE_SECONDS", 0)
    await plc.add("flow", 1.0)
    async with watcher.watching({"flow": plc.address("flow")}):
        await watcher.hears("flow", 1.0)
        dropped = plc.subscription().data.SubscriptionId
        await plc.server.iserver.subscription_service.delete_subscriptions([dropped])
        await plc.write("flow", 2.0, START + 1)
        await watcher.hears("flow", 2.0)


@pytest.mark.parametrize("by_index", [False, True])
@pytest.mark.parametrize("connected", [False, True])
async def test_a_download_that_renumbers_namespaces_never_gives_another_tag_s_value(
    plc, cable, tmp_path, by_index, connected
):
    other = Plc(plc.server)
    await plc.add("flow", 1.0)
    await other.add("flow", 2.0)
    address = (await plc.node("flow")).nodeid.to_string() if by_index else plc.address("flow")
    async with Watcher(cable.url, tmp_path).watching({"flow": address}) as watcher:
        await watcher.hears("flow", 1.0)
        if not connected:
            await cable.cut()
        *rest, ours, theirs = await plc.server.get_namespace_array()
        await plc.server.nodes.namespace_array.write_value([*rest, theirs, ours])
        await other.write("flow", 666.0, START + 1)
        if not connected:
            await cable.plug()
        await watcher.hears("flow", 2.0)
    assert [value for _, value in watcher.samples["flow"]] == [1.0, 2.0]


async def test_tags_that_are_late_or_vanish_are_missing_until_they_return(plc, watcher, caplog):
    late = Plc(plc.server)
    await plc.add("flow", 1.0)
    await plc.add("level", 5.0)
    addresses = {tag: plc.address(tag) for tag in ("flow", "level", "new")}
    async with watcher.watching({**addresses, "late": late.address("late")}):
        await watcher.hears("flow", 1.0)
        await (await plc.node("flow")).delete()
        for tag in ("flow", "new", "late"):
            await watcher.hears(tag, "missing")
        await plc.write("level", 6.0, START + 1)
        await watcher.hears("level", 6.0)
        await until(lambda: len(watcher.samples["new"]) > 2)
        for owner, tag in ((plc, "flow"), (plc, "new"), (late, "late")):
            await owner.add(tag, 7.0)
            await watcher.hears(tag, 7.0)
    assert watcher.connections == 1
    assert caplog.text.count("s=new' is missing (BadNodeIdUnknown)") == 1


async def test_a_limit_on_items_per_call_is_found_and_kept_to(plc, watcher, monkeypatch):
    service = plc.server.iserver.subscription_service
    create = service.create_monitored_items

    async def limited(parameters, *rest, **options):
        if len(parameters.ItemsToCreate) > 7:
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        return await create(parameters, *rest, **options)

    monkeypatch.setattr(service, "create_monitored_items", limited)
    tags = [f"t{n}" for n in range(60)]
    for tag in tags:
        await plc.add(tag, 1.0)
    async with watcher.watching({tag: plc.address(tag) for tag in tags}):
        for tag in tags:
            await watcher.hears(tag, 1.0)
    assert watcher.connections == 1


async def test_a_server_that_refuses_the_filter_is_asked_without_it(plc, watcher, monkeypatch):
    service = plc.server.iserver.subscription_service
    create = service.create_monitored_items

    async def picky(parameters, *rest, **options):
        if isinstance(parameters.ItemsToCreate[0].RequestedParameters.Filter, ua.DataChangeFilter):
            refusal = ua.StatusCode(ua.StatusCodes.BadMonitoredItemFilterUnsupported)
            return [ua.MonitoredItemCreateResult(refusal) for _ in parameters.ItemsToCreate]
        return await create(parameters, *rest, **options)

    monkeypatch.setattr(service, "create_monitored_items", picky)
    await plc.add("flow", 1.0)
    async with watcher.watching({"flow": plc.address("flow")}):
        await watcher.hears("flow", 1.0)
    assert watcher.samples["flow"] == [(START, 1.0)]


async def test_a_port_that_speaks_something_else_is_an_error_of_one_line(tmp_path):
    async def web_server(_, writer):
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    port = free_port()
    async with await asyncio.start_server(web_server, "127.0.0.1", port):
        with pytest.raises(TocsinError, match="cannot reach"):
            await Watcher(f"opc.tcp://127.0.0.1:{port}", tmp_path).source.run()
