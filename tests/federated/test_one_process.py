import numpy as np
import polars as pl
import pytest
from flwr.app import Error, Message

from tests.support.sites import alarm_names, saved, site_rows, tocsin
from tocsin_agent.models.model import load_model
from tocsin_schemas.errors import TocsinError
from tocsin_trainer.federated.choices import Choices
from tocsin_trainer.federated.client import client_app
from tocsin_trainer.federated.coordinator import Coordinator
from tocsin_trainer.federated.local import LocalGrid
from tocsin_trainer.federated.messages import TRAIN, Order, Update, opened, sealed
from tocsin_trainer.history import read_history

KNOWN = {"north": ["leak", "jam"] * 2, "south": ["leak", "surge"] * 2, "east": ["jam", "surge"] * 2}
FAULTS = ["leak", "jam", "surge"]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root = tmp_path_factory.mktemp("sites")
    return [
        saved(root / name, site_rows(point, faults))
        for point, (name, faults) in enumerate(KNOWN.items(), 1)
    ]


@pytest.fixture(scope="module")
def shared(sites):
    model = sites[0].parent / "shared.onnx"
    tocsin("federate", *sites, "--out", model)
    return model


def figures(model):
    return load_model(model).card.validation["federated"]


def start(site):
    return client_app(site.name, read_history([site]))


def leaving(app):
    """It answers the survey, and nothing after."""
    return lambda m, context: Message(Error(5), reply_to=m) if m.content else app(m, context)


def coordinate(apps, out, **choices):
    said = []
    coordinator = Coordinator(LocalGrid(apps), dict(enumerate(KNOWN)), said.append)
    coordinator.train(coordinator.survey()[0], Choices(**choices)).write(out)
    return "\n".join(said)


@pytest.mark.parametrize("point", [1, 2, 3])
def test_each_site_names_a_fault_that_only_the_others_have_had(shared, point):
    assert alarm_names(shared, point, FAULTS) == FAULTS


def test_a_tenth_of_the_bytes_both_ways_still_names_the_faults(sites, shared, tmp_path):
    tocsin("federate", *sites, "--out", tmp_path / "m.onnx", "--compression", 0.1)
    for way in ("bytes_up", "bytes_down"):
        assert figures(tmp_path / "m.onnx")[way] < 0.11 * figures(shared)[way]
    assert alarm_names(tmp_path / "m.onnx", 1, FAULTS) == FAULTS


def test_a_site_with_no_faults_learns_them_from_one_with_a_labels_file(tmp_path):
    rows = site_rows(1, FAULTS * 2).with_columns(event=pl.col("label").rle_id())
    events = rows.filter(pl.col("label") != "normal").group_by("event")
    events = events.agg(start=pl.min("time"), end=pl.max("time"), fault=pl.first("label"))
    north = saved(tmp_path / "north", rows.drop("label", "event"))
    south = saved(tmp_path / "south", site_rows(2, []).drop("label"))
    events.drop("event").write_csv(north / "events.csv")
    options = "--labels", "events.csv", "--network", "cnn", "--strategy", "fedavg"
    tocsin("federate", north, south, "--out", tmp_path / "m.onnx", *options)
    assert alarm_names(tmp_path / "m.onnx", 2, FAULTS) == FAULTS


def test_fedprox_holds_a_site_nearer_the_shared_weights(sites, tmp_path):
    def first_change(strategy):
        apps, replies = list(map(start, sites)), []

        def north(message, context):
            replies.append(apps[0](message, context))
            if message.metadata.message_type == TRAIN:
                changes.append(np.frombuffer(opened(replies[-1], Update).change, np.float32))
            return replies[-1]

        changes = []
        coordinate([north, *apps[1:]], tmp_path / "m.onnx", strategy=strategy, rounds=1)
        return np.linalg.norm(changes[0])

    assert first_change("fedprox") < 0.8 * first_change("fedavg")


def test_no_row_is_in_a_message_or_in_the_model(sites, tmp_path):
    sent = []

    def overheard(app):
        def call(message, context):
            reply = app(message, context)
            sent.extend(
                each.data for r in reply.content.array_records.values() for each in r.values()
            )
            sent.extend(record["bytes"] for record in reply.content.config_records.values())
            return reply

        return call

    coordinate([overheard(start(site)) for site in sites], tmp_path / "m.onnx", rounds=2)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    everything = b"".join([*sent, (tmp_path / "m.onnx").read_bytes()])
    values = pl.read_parquet(sites[0] / "history.parquet").drop("time", "label").to_numpy()
    values = values.astype(np.float32)
    for kind in (np.float32, np.float64):  # three values in a row, across tags or along one
        for table in (values.astype(kind), values.astype(kind).T.copy().reshape(-1, 5)):
            assert not any(row[:3].tobytes() in everything for row in table)


@pytest.mark.parametrize("mishap", ["leaves", "restarts", "sends garbage"])
def test_the_rounds_go_on_when_a_site(mishap, sites, tmp_path):
    apps = list(map(start, sites))

    def east(message, context):
        asked = opened(message, Order).round if message.content else 0
        if asked == 4 and mishap == "restarts":
            apps[2] = start(sites[2])
        elif asked == 4 and mishap == "sends garbage":
            return Message(sealed(Update(b"garbage", 1, 0.0)), reply_to=message)
        elif asked >= 4 and mishap == "leaves":
            return Message(Error(5, "off line"), reply_to=message)
        return apps[2](message, context)

    model = tmp_path / "m.onnx"
    said = coordinate([*apps[:2], east], model, compression=0.1)
    assert "Site east" in said and "round 4" in said
    rounds = 3 if mishap == "leaves" else 14
    assert figures(model)["rounds_of"] == {"north": 15, "south": 15, "east": rounds}
    assert alarm_names(model, 1 if mishap == "leaves" else 3, FAULTS) == FAULTS


def test_a_fault_is_left_out_when_its_only_site_has_gone(sites, tmp_path):
    worn = start(saved(tmp_path / "east", site_rows(3, ["wear"])))
    said = coordinate([*map(start, sites[:2]), leaving(worn)], tmp_path / "m.onnx")
    assert "Left out 'wear'" in said
    assert alarm_names(tmp_path / "m.onnx", 2, FAULTS) == FAULTS


def test_no_model_is_written_when_every_site_has_gone(sites, tmp_path):
    with pytest.raises(TocsinError, match="no site answered in round 1"):
        coordinate([leaving(start(site)) for site in sites], tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.rename({"flow": "FT-7"}), "it lacks 'flow' and adds 'FT-7'"),
        (lambda rows: rows.gather_every(2), "120s apart and north's 60s; use --period 60s"),
    ],
)
def test_a_site_that_differs_is_refused_by_name(sites, tmp_path, change, cause):
    odd = saved(tmp_path / "west", change(site_rows(4, FAULTS)))
    said = tocsin("federate", odd, *sites, "--out", tmp_path / "m.onnx", fails=True)
    assert "site west is refused" in said and cause in said
    assert not (tmp_path / "m.onnx").exists()


def test_column_order_and_letter_case_change_nothing(sites, shared, tmp_path):
    rows = pl.read_parquet(sites[2] / "history.parquet")
    rows = rows.rename({"flow": "Flow"}).with_columns(pl.col("label").str.to_uppercase())
    east = saved(tmp_path / "east", rows.select(reversed(rows.columns)))
    tocsin("federate", *sites[:2], east, "--out", tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == shared.read_bytes()


def test_a_new_site_adapts_to_its_own_normal_and_then_adds_a_fault(shared, tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    tocsin("adapt", shared, saved(tmp_path / "normal", site_rows(7, [])), "--out", first)
    assert alarm_names(first, 7, FAULTS) == FAULTS
    worn = saved(tmp_path / "worn", site_rows(7, ["wear"], seed=1))
    tocsin("adapt", first, worn, "--out", second)
    assert alarm_names(second, 7, [*FAULTS, "wear"]) == [*FAULTS, "wear"]


@pytest.mark.parametrize("method", ["mmd", "forest"])
def test_a_method_that_would_forget_the_shared_faults_is_refused(shared, tmp_path, method):
    worn = saved(tmp_path / "worn", site_rows(7, ["wear"]))
    words = "adapt", shared, worn, "--out", tmp_path / "m.onnx", "--method", method
    assert "--method parameter" in tocsin(*words, fails=True)
