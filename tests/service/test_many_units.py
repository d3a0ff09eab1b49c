"""Calm units gather to share the model's calls, and none is forgotten for it."""

from tests.service.rig import PERIOD, START, Rig
from tests.support.models import TAGS
from tests.support.waiting import wait_for

NAMES = [f"u{number}" for number in range(100)]
UNIT = '[units.{0}]\nmodel = "first.onnx"\nsource = "plc"\naddress = "plant/{0}#{{tag}}"\n'


def test_the_last_row_of_every_unit_is_judged_though_nothing_follows_it(tmp_path, broker):
    with Rig(tmp_path, broker, extra="".join(map(UNIT.format, NAMES))) as rig:
        for count, name in enumerate(NAMES, 1):
            rig.plant.publish(f"plant/{name}", {"time": START + PERIOD, **dict.fromkeys(TAGS, 10)})
            wait_for(lambda n=count: rig.agent.status()["sources"]["plc"]["messages"] == n)
        wait_for(lambda: sum(each["rows"] for each in rig.agent.status()["units"].values()) == 100)
        assert rig.send(4, flow=20)["fault"] == "blockage"
