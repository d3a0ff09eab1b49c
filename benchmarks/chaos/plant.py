"""A scripted plant, on MQTT or OPC UA. Its rows follow the clock, so a restart finds its place."""

import json
import sys
import time

from tests.support.models import FAULTS, TAGS

START, PERIOD, PACE = 1_700_000_040_000, 60_000, 0.05
"""A row of a minute is sent every twentieth of a second."""


def faulty_tag(row: int) -> str | None:
    return (None, "flow", None, "level", "flow", None)[row // 8 % 6]


def could_raise(row: int, fault: str) -> bool:
    """A row that the agent missed is held over from the one before, for a max_gap at most."""
    return any(faulty_tag(row - back) == FAULTS.get(fault, "") for back in range(7))


def main(protocol: str, port: str, began: str) -> None:
    from tocsin_trainer.plant.client import Client
    from tocsin_trainer.plant.opcua import OpcUaPlant
    from tocsin_trainer.plant.stream import Reading

    if protocol == "opcua":
        plant = OpcUaPlant(TAGS, int(port)).__enter__()
    else:
        client = Client(f"mqtt://127.0.0.1:{port}")
    print("serving", flush=True)
    while True:
        time.sleep(PACE - time.time() % PACE)
        row = round((time.time() - float(began)) / PACE)
        values = {tag: 10 + 10 * (tag == faulty_tag(row)) + row % 7 / 100 for tag in TAGS}
        stamp = START + row * PERIOD
        if protocol == "opcua":
            plant.send(Reading(stamp, values))
        else:
            client.paho.publish("plant", json.dumps({"time": stamp, **values}))


if __name__ == "__main__":
    main(*sys.argv[1:])
