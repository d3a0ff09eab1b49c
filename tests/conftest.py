from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import tocsin_agent  # noqa: F401  (turns onnxruntime's telemetry off before any test loads it)

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA


@pytest.fixture
def broker(tmp_path):
    """A running broker: the embedded one, or Mosquitto if TOCSIN_TEST_BROKER says so."""
    from tests.support.brokers import chosen_broker

    with chosen_broker(tmp_path / "broker") as running:
        yield running


def pytest_itemcollected(item):
    if "broker" in item.fixturenames:
        item.add_marker(pytest.mark.broker)
