import pytest

from tests.support.brokers import Client, free_port
from tests.support.waiting import wait_for
from tocsin_schemas.errors import TocsinError


def test_a_client_hears_again_after_the_broker_restarts_on_its_port(broker):
    with Client(broker.url, "plant/#") as client:
        client.publish("plant/level", {"value": 1})
        wait_for(client.heard)
        broker.stop()
        wait_for(lambda: not client.ready.is_set())
        broker.start()
        client.publish("plant/level", {"value": 2})
        wait_for(lambda: client.heard("plant/+")[-1] == {"value": 2})


def test_a_retained_message_reaches_only_those_who_ask_for_it(broker):
    with Client(broker.url, "a") as first:
        first.publish("a", "1", retain=True)
        wait_for(first.heard)
        with Client(broker.url, "b") as second, Client(broker.url, "a") as third:
            second.publish("b", "2")
            assert wait_for(second.heard) == [2]
            assert wait_for(lambda: third.messages) == [("a", b"1", True)]


def test_an_absent_broker_is_named():
    url = f"mqtt://127.0.0.1:{free_port()}"
    with pytest.raises(TocsinError, match=f"{url}: Connection refused"):
        Client(url)
