import pytest

from tests.training.rig import history
from tocsin_trainer.training import train


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    """A model of one grade that knows a leak and fouling. Tests must not change its files."""
    path = tmp_path_factory.mktemp("first") / "first.onnx"
    train(history(), path)
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.onnx"
