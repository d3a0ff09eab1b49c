import polars as pl

from tests.end_to_end.rig import AFTER_TRAINING, alarms, events, stream, tocsin, write_config
from tests.support.agents import Agent
from tests.support.brokers import Client
from tocsin_agent.models.model import load_model
from tocsin_trainer.plant.grinding import TAGS, Circuit
from tocsin_trainer.plant.logbook import Logbook
from tocsin_trainer.plant.mqtt import MqttPlant


def test_an_unknown_fault_is_exported_named_and_known_the_next_time(
    grinding_model, broker, tmp_path
):
    book = Logbook(Circuit(seed=3), AFTER_TRAINING)
    rows, labels, adapted = (tmp_path / name for name in ("mill.csv", "named.csv", "next.onnx"))
    unit = f'model = "{grinding_model}", source = "broker", address = "plant#{{tag}}"'
    config = write_config(tmp_path, broker, f"units.mill = {{ {unit} }}")

    with Client(broker.url, "tocsin/#") as scada, Agent(config) as agent:

        def shown_after(*parts):
            stream(pl.concat(parts), [MqttPlant(scada, TAGS)], agent, scada)
            last = alarms(scada, "mill")[-1]
            return None if last["event"] == "cleared" else last["fault"]

        assert shown_after(book.normal(4), book.fault("analyser_drift", 0.7)) == "unknown"
        assert shown_after(book.settle(), book.normal(2)) is None

        agent.must("export", "mill", "--out", rows, "--labels", labels)
        draft = labels.read_text()
        assert draft.count(",unknown") == 1
        labels.write_text(draft.replace(",unknown", ",fouled analyser"))
        tocsin("adapt", grinding_model, rows, "--labels", labels, "--out", adapted)

        agent.must("deploy", "mill", adapted, "--shadow")
        assert shown_after(book.normal(1), book.fault("analyser_drift", 0.5)) == "unknown"
        assert agent.unit()["shadow"]["model"] == load_model(adapted).id
        assert shown_after(book.settle(), book.normal(1)) is None

        agent.must("promote", "mill")
        assert shown_after(book.normal(1), book.fault("analyser_drift", 0.9)) == "fouled analyser"
        assert shown_after(book.settle(), book.normal(1)) is None
        assert shown_after(book.fault("water_valve", 0.5)) == "water_valve"

    kinds = [event["event"] for event in events(scada, "mill")]
    story = ["raised", "shadow_started", "raised", "model_changed", "raised", "raised"]
    assert [kind for kind in kinds if kind in story] == story
