import os
import signal

import pytest

from tests.mqtt.rig import Desk, in_loop, scripted_broker, table
from tests.support.brokers import Client, EmbeddedBroker, Mosquitto
from tests.support.waiting import until
from tocsin_agent.publish import courier, scada
from tocsin_schemas.connections import Scada
from tocsin_schemas.errors import TocsinError

EVENTS = "tocsin/gw/+/events"


def latest(client):
    return {message.topic: message.payload for message in client.messages}


class Guarded(Mosquitto):
    """Anyone may read and write, except on the denied topics."""

    def __init__(self, folder, *denied, hangs_up=False):
        self._acl = folder / "acl"
        self._write(denied)
        # With no limit on its queue, some releases of Mosquitto hang up after each denial.
        super().__init__(
            folder, f"acl_file {self._acl}\nmax_queued_messages {0 if hangs_up else 1000}"
        )

    def allow_all(self):
        self._write(())
        os.kill(self.pid, signal.SIGHUP)

    def _write(self, denied):
        self._acl.write_text("".join(f"topic deny {each}\n" for each in denied) + "topic #\n")


@in_loop
async def test_status_and_state_are_retained_and_events_come_in_order(broker):
    desk = Desk(broker)
    desk.show("mill", "blockage")
    desk.add(*["mill", "mill", "pump", "kiln"] * 30)
    with Client(broker.url, EVENTS) as listener:
        async with desk.running():
            await until(lambda: not desk.waiting and len(listener.messages) == 120)
            assert listener.heard() == list(range(1, 121))
            with Client(broker.url, "tocsin/#") as late:
                await until(lambda: len(late.messages) == 2)
    assert late.heard("tocsin/gw/status")[0]["online"]
    assert late.heard("tocsin/gw/mill/state")[0]["fault"] == "blockage"


@pytest.mark.parametrize("cleanly", [True, False])
@in_loop
async def test_scada_learns_that_the_agent_is_gone(broker, cleanly):
    with Client(broker.url, "tocsin/#") as listener:
        async with Desk(broker).running() as desk:
            await until(lambda: listener.messages)
            if cleanly:
                desk.add("mill")
                await desk.link.close()
                assert not desk.waiting
        await until(lambda: len(listener.heard("tocsin/gw/status")) == 2)
    assert [status["online"] for status in listener.heard("tocsin/gw/status")] == [True, False]


@in_loop
async def test_after_an_outage_state_is_published_again_and_waiting_events_follow(broker):
    async with Desk(broker).running() as desk:
        desk.show("mill")
        await until(lambda: desk.health.messages == 2)
        broker.stop()
        await until(lambda: not desk.health.connected)
        desk.add("mill", "pump")
    assert len(desk.waiting) == 2
    broker.start()
    with Client(broker.url, "tocsin/#") as listener:
        async with desk.running():
            await until(lambda: listener.heard(EVENTS) == [1, 2] and not desk.waiting)
            await until(lambda: "tocsin/gw/mill/state" in latest(listener))


@in_loop
async def test_events_wait_for_a_scada_that_reconnects_later_than_the_agent(tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "LISTENER_SECONDS", 600)
    with Mosquitto(tmp_path) as broker:
        async with Desk(broker).running() as desk:
            desk.add("mill", "pump", "mill")
            await until(lambda: desk.health.messages >= 3)
            with Client(broker.url, EVENTS) as listener:
                await until(lambda: not desk.waiting and len(listener.messages) == 3)
    assert listener.heard() == [1, 2, 3]


@in_loop
async def test_events_do_not_wait_for_ever_where_nobody_subscribes(tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "LISTENER_SECONDS", 0.1)
    with Mosquitto(tmp_path) as broker:
        async with Desk(broker).running() as desk:
            desk.add("mill", "pump")
            await until(lambda: not desk.waiting)
    assert desk.health.error == ""


@pytest.mark.parametrize("hangs_up", [False, True])
@in_loop
async def test_a_denied_unit_keeps_its_events_in_order_and_holds_up_nothing_else(
    tmp_path, monkeypatch, caplog, hangs_up
):
    monkeypatch.setattr(scada, "RETRY_SECONDS", 0.1)
    guarded = Guarded(tmp_path, "tocsin/gw/mill/#", hangs_up=hangs_up)
    with guarded as broker, Client(broker.url, "#") as listener:
        async with Desk(broker).running() as desk:
            desk.add(*["mill"] * 200, "pump", "mill", "pump")
            desk.show("mill")
            desk.show("pump")
            await until(lambda: listener.heard(EVENTS) == [201, 203] and len(desk.waiting) == 201)
            await until(lambda: "tocsin/gw/pump/state" in latest(listener))
            await until(lambda: "denied tocsin/gw/mill/" in desk.health.error)
            broker.allow_all()
            await until(lambda: not desk.waiting)
            await until(lambda: "tocsin/gw/mill/state" in latest(listener))
            await until(lambda: not desk.health.error)
    assert listener.heard("tocsin/gw/mill/events") == [*range(1, 201), 202]
    assert caplog.text.count("denied") == 1


@in_loop
async def test_a_broker_that_denies_by_hanging_up_costs_only_that_unit(monkeypatch):
    monkeypatch.setattr(scada, "RETRY_SECONDS", 0.1)
    denied, taken = {b"tocsin/gw/mill/events"}, []

    def answer_publish(kind, body):
        end = 2 + body[1]
        if body[2:end] in denied:
            return None
        if body[2:end].endswith(b"events"):
            taken.append(int(body[end + 2 :]))
        return b"\x40\x02" + body[end : end + 2]

    async with scripted_broker(answer_publish) as broker, Desk(broker).running() as desk:
        desk.add("mill", "pump", "mill", "pump")
        await until(lambda: taken == [2, 4] and "mill/events" in desk.health.error)
        denied.clear()
        await until(lambda: not desk.waiting and not desk.health.error)
    assert taken == [2, 4, 1, 3]


@in_loop
async def test_a_broker_that_takes_few_messages_at_once_is_not_overrun(tmp_path):
    with Mosquitto(tmp_path, "max_inflight_messages 1") as broker, Client(broker.url, "#") as heard:
        async with Desk(broker).running() as desk:
            desk.add(*map(str, range(50)))
            await until(lambda: len(heard.heard(EVENTS)) == 50)
    assert heard.heard(EVENTS) == list(range(1, 51))


@in_loop
async def test_plain_values_have_a_topic_each_and_leave_with_their_unit(broker):
    values = "tocsin/gw/mill/values/"
    with Client(broker.url, "tocsin/#") as listener:
        async with Desk(broker, plain_values=True).running() as desk:
            desk.link.describe({"mill": ["leak", "A/C #2 + feed"]})
            desk.show("mill", "leak", fault_code=3)
            await until(lambda: latest(listener).get(values + "faults/A_C _2 _ feed") == b"false")
            await until(lambda: latest(listener).get(values + "faults/leak") == b"true")
            assert latest(listener)[values + "fault_code"] == b"3"
            assert latest(listener)["tocsin/gw/heartbeat"] == b"1"
            desk.show("mill")
            await until(lambda: latest(listener)[values + "faults/leak"] == b"false")
            await until(lambda: latest(listener)[values + "fault"] == b"-")
            desk.link.describe({})
            await until(lambda: sum(map(bool, latest(listener).values())) == 2)


@in_loop
async def test_mqtt_5_is_the_default_and_its_refusal_names_the_setting():
    with EmbeddedBroker() as old, pytest.raises(TocsinError, match=r'set protocol = "3\.1\.1"'):
        await scada.prove_link("gw", table(Scada, url=old.url))


@in_loop
async def test_proving_the_link_leaves_a_running_agent_alone(broker):
    with Client(broker.url, "#") as listener:
        async with Desk(broker).running() as desk:
            config = table(Scada, url=broker.url, protocol=broker.protocol)
            assert "acknowledged" in await scada.prove_link("gw", config)
            desk.beat(2)
            await until(lambda: len(listener.messages) == 3)
            assert latest(listener).keys() == {"tocsin/gw/status", "tocsin/gw/check"}
            assert all(status["online"] for status in listener.heard("tocsin/gw/status"))
    assert desk.health.reconnects == 0


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@in_loop
async def test_proving_the_link_finds_a_denial(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr(scada, "ECHO_SECONDS", 0.1)
    with Guarded(tmp_path, "tocsin/#") as broker, pytest.raises(TocsinError, match="let this user"):
        await scada.prove_link("gw", table(Scada, url=broker.url, protocol=protocol))
