"""A config that is edited under a running or a stopped agent."""

from tests.service.rig import Rig, config_text
from tests.service.test_model_changes import id_of, live
from tests.support.brokers import Client
from tests.support.models import TAGS
from tests.support.waiting import wait_for
from tocsin_agent.page.metrics import metrics

WIDER = {"tags": (*TAGS, "power")}


def test_a_bad_config_does_not_take_the_commands_away(rig):
    rig.config.write_text(config_text(rig.broker, extra="colour = red"))
    refusal = rig.agent.command("reload").output
    assert "line 14" in refusal and "the old config stays" in refusal
    rig.agent.must("shelve", "mill")
    assert "shelved" in rig.agent.must("status") and "shelved" in rig.agent.must("audit")


def test_a_unit_removed_while_stopped_leaves_no_alarm_and_no_state_behind(rig):
    rig.send(4, flow=20)
    rig.shows(alarm=True)
    rig.agent.stop()
    rig.config.write_text(config_text(rig.broker).replace("units.mill", "units.pump"))
    rig.agent.start()
    rig.shows("pump/state")
    assert rig.story() == [("raised", "blockage"), ("cleared", "blockage")]
    with Client(rig.broker.url, "tocsin/gw/+/state") as late:
        late.publish("tocsin/gw/marker/state", "{}")
        wait_for(lambda: any("marker" in message[0] for message in late.messages))
        assert not any("mill" in message[0] and message[1] for message in late.messages)


def test_a_unit_that_cannot_start_still_names_its_alarm(tmp_path, broker):
    pump = '[units.pump]\nmodel = "first.onnx"\nsource = "plc"\naddress = "plant/pump#{tag}"'
    with Rig(tmp_path, broker, extra=pump) as rig:
        before = rig.send(4, flow=20)
        rig.agent.stop()
        rig.config.write_text(rig.config.read_text().replace("first", "absent", 1))
        rig.agent.start()
        shown = rig.shows(state="no_data", alarm=True)
        assert (shown["alarm_id"], shown["fault"]) == (before["alarm_id"], "blockage")
        assert b'tocsin_unit_state{state="no_data",unit="mill"} 1' in metrics(rig.agent.status())


def test_a_shadow_that_has_lost_its_address_does_not_stop_the_live_model(rig):
    own = "".join(f'[units.mill.tags.{tag}]\naddress = "plant/mill#{tag}"\n' for tag in TAGS)
    rig.agent.must("deploy", "mill", rig.model("wider", **WIDER), "--shadow")
    rig.agent.stop()
    rig.config.write_text(config_text(rig.broker, extra=own).replace("#{tag}", ""))
    rig.agent.start()
    assert rig.send(4, flow=20)["alarm"]
    assert "'power'" in rig.events("model_refused")[0]["detail"]


def test_a_deploy_that_never_took_over_leaves_the_config_in_charge(rig):
    rig.send(3)
    rig.agent.must("deploy", "mill", wider := rig.model("wider", **WIDER))
    rig.agent.kill()
    rig.agent.start()
    assert rig.agent.unit()["incoming"] == id_of(wider)
    rig.agent.must("rollback", "mill")
    second = id_of(rig.model("first", delay=3))
    rig.agent.must("reload")
    assert live(rig) == second


def test_a_config_that_is_put_back_withdraws_the_model_that_it_named(rig):
    rig.send(3)
    rig.model("first", **WIDER)
    rig.agent.must("reload")
    first = id_of(rig.model("first"))
    rig.agent.must("reload")
    assert rig.send(5, power=10)["model"] == first


def test_the_config_may_name_the_model_that_is_in_the_shadow(rig):
    rig.agent.must("deploy", "mill", second := rig.model("first", delay=3), "--shadow")
    rig.agent.must("reload")
    assert live(rig) == id_of(second)


def test_scada_sees_the_agent_online_at_once_over_a_changed_link(rig):
    rig.agent.stop()
    slow = config_text(rig.broker).replace("heartbeat = 0.5", "heartbeat = 3600")
    rig.config.write_text(slow)
    rig.agent.start()
    wait_for(lambda: rig.shows("status", online=True)["sources"]["plc"]["connected"])
    rig.config.write_text(slow.replace("[scada]", "[scada]\nplain_values = true"))
    rig.agent.must("reload")
    wait_for(lambda: any(message[0].endswith("/values/state") for message in rig.scada.messages))
    rig.shows("status", online=True)
