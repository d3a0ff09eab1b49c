import pytest

from tests.service.rig import Rig


@pytest.fixture
def rig(tmp_path, broker):
    with Rig(tmp_path, broker) as running:
        yield running
