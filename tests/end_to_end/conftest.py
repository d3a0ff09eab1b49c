import pytest

from tests.end_to_end.rig import KNOWN_FAULTS, tocsin


@pytest.fixture(scope="session")
def grinding_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grinding")
    faults = [word for fault in KNOWN_FAULTS for word in ("--fault", fault)]
    tocsin("simulate", "--out", folder / "history.csv", "--hours", 48, *faults)
    tocsin("train", folder / "history.csv", "--out", folder / "grinding.onnx")
    return folder / "grinding.onnx"
