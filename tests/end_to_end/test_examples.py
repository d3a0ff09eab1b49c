from pathlib import Path

import pytest
from msgspec.structs import replace

from tocsin_agent.sources import open_source
from tocsin_agent.sources.contract import Outlet
from tocsin_schemas.card import UNKNOWN
from tocsin_schemas.config import load_config
from tocsin_trainer.plant.grinding import FAULTS, TAGS
from tocsin_trainer.plant.opcua import OpcUaPlant

EXAMPLES = Path(__file__).parents[2] / "agent" / "examples"


@pytest.mark.parametrize("name", ["grinding", "tennessee_eastman", "paper_machine"])
def test_an_example_loads_and_its_sources_accept_its_addresses(name, tmp_path):
    config = load_config(EXAMPLES / f"{name}.toml")
    outlet = Outlet(flush=list, connected=list, state_dir=tmp_path)
    for unit in config.units.values():
        for tag in ("any_tag", *unit.tags):
            source, address = unit.locate(tag)
            settings = replace(config.sources[source], password_file=None, ca_file=None)
            open_source(source, settings, outlet).check(address)


def test_the_grinding_example_fits_the_simulated_plant():
    unit = load_config(EXAMPLES / "grinding.toml").units["grinding"]
    assert set(unit.faults) == {*FAULTS, UNKNOWN}
    assert {*unit.tags, unit.suppress.tag} <= set(TAGS)
    assert unit.address == OpcUaPlant.address
