"""Blame, on simulated Tennessee Eastman faults whose cause is known."""

import polars as pl

from tests.training.rig import raised, table
from tocsin_trainer.training import train


def test_the_tags_behind_an_alarm_are_those_of_its_cause(shared_data, out):
    rows = pl.read_parquet(shared_data / "tep_modes/mode1.parquet").sort("time")
    tags = tuple(name for name in rows.columns if name.startswith("xm"))

    def run(fault, episode):
        chosen = rows.filter(fault=fault, episode=episode).head(1200)
        return chosen.select(tags).to_numpy(), chosen["label"].to_list()

    train(table(run(0, 0), run(4, 1), run(6, 1), tags=tags), out)
    (cooling,), (feed,) = raised(out, run(4, 2)), raised(out, run(6, 2))
    assert (cooling.fault, cooling.evidence[0].tag) == ("idv04", "xmv_10")  # cooling water valve
    assert feed.fault == "idv06"
    assert {each.tag for each in feed.evidence[:2]} == {"xmeas_01", "xmv_03"}  # A feed, its valve
