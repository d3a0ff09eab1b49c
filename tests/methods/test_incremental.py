import polars as pl
import pytest

from tests.support.sites import tocsin
from tocsin_agent.models.model import load_model
from tocsin_trainer.plant.grinding import FAULTS
from tocsin_trainer.plant.logbook import START, simulate

OLD, NEW = list(FAULTS)[:2], list(FAULTS)[2:4]
MONTH = 30 * 86_400_000


def history(folder, condition, faults, month, hours=8, repeats=1):
    path = folder / f"{month}.parquet"
    when = {"seed": month, "start": START + month * MONTH, "period": 60}
    simulate([condition], hours=hours, faults=faults, repeats=repeats, **when).write_parquet(path)
    return path


def most_shown(model, data):
    states = data.with_suffix(".states.parquet")
    tocsin("replay", model, data, "--out", states)
    shown = pl.read_parquet(states).filter(state="alarm").select("time", "fault")
    rows = pl.read_parquet(data).filter(pl.col("label") != "normal").join(shown, "time")
    return dict(rows.group_by("label").agg(pl.col("fault").mode().first()).rows())


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    tocsin("train", history(folder, "soft_ore", OLD, 0, 12, 2), "--out", folder / "parent.onnx")
    return folder / "parent.onnx"


@pytest.mark.parametrize("method", ["imtl", "tca"])
def test_two_adaptations_add_faults_and_keep_those_that_the_new_rows_lack(method, parent, tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    early = history(tmp_path, "hard_ore", NEW[:1], 1)
    tocsin("adapt", parent, early, "--method", method, "--out", first)
    tocsin("adapt", first, history(tmp_path, "hard_ore", NEW[1:], 2), "--out", second)
    assert load_model(second).card.method == method
    later = history(tmp_path, "hard_ore", OLD + NEW, 3, hours=2)
    assert most_shown(second, later) == {fault: fault for fault in OLD + NEW}


@pytest.mark.parametrize("method", ["imtl", "tca"])
def test_normal_rows_alone_carry_the_names_to_a_new_condition(method, parent, tmp_path):
    model, early = tmp_path / "model.onnx", history(tmp_path, "high_tonnage", [], 1)
    tocsin("adapt", parent, early, "--method", method, "--out", model)
    later = history(tmp_path, "high_tonnage", OLD, 2, hours=2)
    assert most_shown(model, later) == {fault: fault for fault in OLD}
