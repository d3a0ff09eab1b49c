import json
import resource
import sqlite3
from contextlib import closing

import pytest

from tests.service.rig import Rig
from tests.support.brokers import chosen_broker
from tests.support.waiting import wait_for
from tocsin_agent.service.store import Store
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import Event


def event(kind="raised", time="t"):
    return Event(unit="mill", event=kind, time=time)


def waiting(store):
    return [json.loads(payload) for *_, payload in store.after(0, 1000)]


def test_events_wait_out_a_broker_outage_and_a_kill_in_order(tmp_path, broker):
    with chosen_broker(tmp_path / "scada") as scada, Rig(tmp_path, broker, scada) as rig:
        scada.stop()
        for levels in ({}, {"flow": 20}, {"level": 20}, {}):
            rig.send(3, **levels)
        rig.agent.kill()
        with closing(Store(rig.state_dir, 100)) as store:
            stored = waiting(store)
        scada.start()
        wait_for(rig.scada.ready.is_set)
        rig.agent.start()
        assert rig.events() == stored
        assert [each["event"] for each in stored] == ["raised", "changed", "cleared"]


def test_a_disk_that_takes_no_more_does_not_stop_alarms(tmp_path, broker):
    with Rig(tmp_path, broker) as rig:
        rig.send(3)
        resource.prlimit(rig.agent.process.pid, resource.RLIMIT_FSIZE, (0, -1))
        rig.send(3, flow=20)
        rig.shows(alarm=True)
        assert rig.story() == [("raised", "blockage")]
        assert "state.db" in rig.agent.status()["storage_error"]
        resource.prlimit(rig.agent.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        rig.send(1, flow=20)
        wait_for(lambda: not rig.agent.status()["storage_error"])
        rig.agent.kill()
        rig.agent.start()
        rig.send(4)
        assert rig.story() == [("raised", "blockage"), ("cleared", "blockage")]
        assert [each["sequence"] for each in rig.events()] == [1, 2]


def test_only_delivery_removes_an_event_and_numbers_are_never_reused(tmp_path):
    with closing(Store(tmp_path, 100)) as store:
        store.add([event(), event(), event()])
        store.delivered([1, 3, 3])
        assert store.waiting == 1
    with closing(Store(tmp_path, 100)) as store:
        store.add([event()])
        assert [each["sequence"] for each in waiting(store)] == [2, 4]


def test_a_full_outbox_drops_alarms_last_and_says_what_went(tmp_path):
    with closing(Store(tmp_path, 10)) as store:
        for number in range(12):
            store.add([event("raised", f"{number:02}"), event("drift", f"{number:02}")])
        assert [each["time"] for each in waiting(store)] == [f"{n:02}" for n in range(2, 12)]
        assert (store.dropped, store.take_tallies()) == (14, {})
    with closing(Store(tmp_path, 10)) as store:
        store.delivered(each["sequence"] for each in waiting(store))
        tally = store.take_tallies()["mill"]
        assert (tally.kinds, tally.first, tally.last) == ({"drift": 12, "raised": 2}, "00", "11")


def test_a_damaged_file_is_kept_aside_and_a_newer_one_is_left_alone(tmp_path):
    (tmp_path / "state.db").write_bytes(b"rot" * 1000)
    Store(tmp_path, 10).close()
    assert [path.read_bytes() for path in tmp_path.glob("damaged-*")] == [b"rot" * 1000]
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(TocsinError, match="format version 99"):
        Store(tmp_path, 10)
