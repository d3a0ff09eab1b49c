import numpy as np
import polars as pl
import pytest

from tocsin_trainer.plant.grinding import CONDITIONS, FAULTS, TAGS, Circuit
from tocsin_trainer.plant.logbook import simulate

PUBLISHED_NORMAL = {
    "ZJB2DL": (235, 308),
    "FIT2003": (587, 694),
    "DIT2001": (56, 60),
    "PIT2001": (0.049, 0.070),
    "FIT2005": (301, 438),
    "DIT2002": (30.1, 42.39),
    "LIT2004": (4.16, 4.20),
    "LIT2005": (1.10, 1.34),
    "FIT2004": (93.66, 95.25),
    "AT2001": (89.76, 90.10),
    "RS": (280, 300),
}
SYMPTOMS = {
    "cyclone_blockage": {"PIT2001": 1, "RS": 1, "ZJB2DL": 1},
    "excess_water": {"DIT2001": -1, "DIT2002": -1, "FIT2005": 1},
    "ore_overload": {"DIT2001": 1, "DIT2002": 1, "AT2001": -1},
    "water_valve": {"FIT2004": -1, "DIT2001": 1, "FIT2003": -1},
    "analyser_drift": {"AT2001": -1, "FIT2004": 1, "DIT2002": 0, "RS": 0},
}


def means(readings):
    return dict(zip(TAGS, readings.mean(axis=0), strict=True))


@pytest.fixture(scope="module")
def normal():
    return Circuit(seed=7).run(5760)


def test_normal_running_lies_in_the_published_ranges(normal):
    assert tuple(PUBLISHED_NORMAL) == TAGS
    low, high = np.array(list(PUBLISHED_NORMAL.values())).T
    assert ((low <= normal) & (normal <= high)).mean(axis=0).min() > 0.98
    assert (np.ptp(normal, axis=0) > (high - low) / 2).all()


@pytest.mark.parametrize("name", CONDITIONS)
def test_the_ore_and_water_that_go_in_come_out(name):
    aim, read = CONDITIONS[name], means(Circuit(name).run(1500))
    solids = read["DIT2002"] / 100
    tonnes = read["FIT2005"] / (solids / 2.8 + 1 - solids)
    water_in = aim.ore * aim.mill_water + read["FIT2004"]
    assert tonnes * solids == pytest.approx(aim.ore, rel=0.01)
    assert tonnes * (1 - solids) == pytest.approx(water_in, rel=0.01)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_moves_its_tags_while_the_pump_holds_the_level(fault, normal):
    circuit = Circuit(seed=1)
    shift = means((circuit.run(240, fault)[120:] - normal.mean(axis=0)) / normal.std(axis=0))
    for tag, direction in {**SYMPTOMS[fault], "LIT2005": 0}.items():
        assert np.sign(shift[tag]) * (abs(shift[tag]) > 2) == direction, tag
    repaired = circuit.run(360)[240:]
    assert (abs(repaired.mean(axis=0) - normal.mean(axis=0)) < 2 * normal.std(axis=0)).all()


def test_a_fault_grows_with_its_severity():
    sand = [means(Circuit().run(60, "cyclone_blockage", each))["RS"] for each in (0, 0.3, 1)]
    assert sand[0] + 10 < sand[1] < sand[2] - 10


@pytest.mark.parametrize("period", [1, 45, 600])
def test_the_plant_is_the_same_at_any_period(period, normal):
    readings = Circuit(period=period).run(max(7200 // period, 50))
    assert (abs(readings.mean(axis=0) - normal.mean(axis=0)) < 2 * normal.std(axis=0)).all()


def test_history_is_unbroken_and_labels_no_row_normal_while_the_plant_settles():
    history = simulate(["soft_ore", "hard_ore"], hours=1, faults=["water_valve"], repeats=1)
    assert history["time"].diff().drop_nulls().dt.total_seconds().unique().to_list() == [30]
    spells = history["label"].rle().struct.field("value").to_list()
    episode = ["normal", "water_valve", None, "normal"]
    assert spells == [*episode, None, *episode]
    water = history.filter(pl.col("label") == "normal")["FIT2004"]
    assert (water[0], water[-1]) == pytest.approx((94.5, 110), abs=1)


def test_a_seed_fixes_the_data():
    first, again, other = (simulate(hours=1, repeats=1, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
