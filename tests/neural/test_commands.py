"""The methods through `train`, `adapt` and `replay`."""

import polars as pl
import pytest

from tests.support.sites import alarm_names, saved, site_rows, tocsin
from tocsin_agent.models.model import load_model

FAULTS = ["leak", "jam", "surge"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    rows = saved(root / "rows", site_rows(1, FAULTS * 2))

    def trained(method):
        if not (model := root / f"{method}.onnx").exists():
            tocsin("train", rows, "--method", method, "--out", model)
        return model

    return trained


@pytest.mark.parametrize("method", ["logistic", "svm", "forest", "autoencoder", "mlp", "cnn"])
def test_a_model_of_each_method_raises_the_right_alarms(trained, method):
    assert load_model(trained(method)).card.method == method
    assert alarm_names(trained(method), 1, FAULTS) == FAULTS


def test_parameter_transfer_adds_a_condition_and_a_fault(trained, tmp_path):
    rows, model = saved(tmp_path / "rows", site_rows(3, ["wear"])), tmp_path / "m.onnx"
    tocsin("adapt", trained("mlp"), rows, "--method", "parameter", "--out", model)
    assert alarm_names(model, 3, [*FAULTS, "wear"]) == [*FAULTS, "wear"]
    assert alarm_names(model, 1, FAULTS) == FAULTS


def test_feature_transfer_learns_from_rows_with_no_fault_labels(trained, tmp_path):
    calm = pl.int_range(pl.len()) < 500
    rows = site_rows(3, FAULTS).with_columns(pl.when(calm).then("label").alias("label"))
    words = trained("mlp"), saved(tmp_path / "rows", rows), "--method", "mk-mmd"
    tocsin("adapt", *words, "--out", tmp_path / "m.onnx")
    assert alarm_names(tmp_path / "m.onnx", 3, FAULTS) == FAULTS
