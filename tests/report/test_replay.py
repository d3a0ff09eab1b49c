import polars as pl
import pytest

CONFIG = """
name = "gateway"
scada.url = "mqtt://127.0.0.1"
sources = {}
units.other.model = "model.onnx"
[units.mill]
model = "model.onnx"
faults.blockage.on_delay = 4
suppress = { tag = "running", equals = 0 }
"""


def test_the_states_file_has_a_line_for_each_row_and_each_gap(bench, tmp_path):
    bench.run(bench.model(), bench.data("..bbb      ..."), "--out", tmp_path / "states.csv")
    states = pl.read_csv(tmp_path / "states.csv")
    assert states.columns[:5] == ["time", "state", "alarm", "alarm_id", "fault"]
    assert states["state"].to_list() == [
        *("warming", "normal", "normal", "alarm", "alarm"),
        *("no_data", "warming", "normal", "normal"),
    ]
    assert states.select("time", "fault", "top_tags").row(3) == (
        "2024-03-09T16:03:00.000Z",
        "blockage",
        "flow",
    )


def test_a_units_rules_apply(bench, tmp_path):
    config, out = tmp_path / "agent.toml", tmp_path / "states.csv"
    config.write_text(CONFIG)
    words = bench.model(), bench.data("..bbbbbb", running=pl.Series([1] * 7 + [0])), "--out", out
    bench.run(*words, "--config", config, "--unit", "mill")
    assert pl.read_csv(out)["state"].to_list()[4:] == ["normal", "alarm", "alarm", "suppressed"]
    assert "--unit as one of 'other', 'mill'" in bench.run(*words, "--config", config).stderr


def test_a_missing_tag_is_named_and_nothing_is_written(bench, tmp_path):
    model = bench.model(tags=("flow", "level", "speed"))
    result = bench.run(model, bench.data("..."), "--out", tmp_path / "states.csv")
    assert (result.exit_code, "no tag 'speed'" in result.stderr) == (1, True)
    assert not (tmp_path / "states.csv").exists()


def test_each_fault_is_named_misnamed_or_missed(bench):
    score = bench.score(
        "....bbbb.....bbbb............oo....",
        "...bbbbb.....oooo....oooo..........",
    )
    assert [(e["result"], e["shown"], e["name_delay"]) for e in score["events"]] == [
        ("named", "blockage", 120),
        ("misnamed", "blockage", None),
        ("missed", None, None),
    ]
    assert [alarm["verdict"] for alarm in score["alarms"]] == ["named", "misnamed", "false"]
    assert score["false_per_week"] == pytest.approx(7 * 24 * 60 / 21)
    assert score["confusion"]["overflow"] == {"blockage": 3, "normal": 5}
    assert score["faults"]["blockage"]["rows"] == pytest.approx(
        {"precision": 3 / 8, "recall": 3 / 5, "f1": 6 / 13}
    )
    assert score["accuracy"] == pytest.approx((17 + 3) / 34)


def test_unknown_is_the_right_name_for_a_fault_never_learned(bench):
    score = bench.score("..pppp....bbbb....bbbb..", "..nnnn....nnnn....uuuu..")
    assert [event["result"] for event in score["events"]] == ["named", "misnamed", "named"]


def test_alarms_on_unlabelled_rows_are_not_false(bench):
    score = bench.score("....bbbb....", "...??????...")
    assert (score["false_alarms"], score["alarms"][0]["verdict"]) == (0, "unlabelled")
    assert "no labels" in bench.run(bench.model(), bench.data("..bbb")).stdout


def test_a_one_row_event_is_hit_by_an_alarm_raised_on_it_or_shortly_before(bench):
    plant = "....bb....bb........bbbbbbbbbbbb"
    marks = ".....b........b................b"
    score = bench.score(plant, marks)
    assert [event["alarm_delay"] for event in score["events"]] == [0, -180, None]
    assert score["detection"] == pytest.approx(dict.fromkeys(("precision", "recall", "f1"), 2 / 3))
    assert bench.score(plant, marks, "--early", "10m")["missed"] == 0


@pytest.mark.parametrize(
    ("plant", "verdict"),
    [
        ("." * 35 + "bb...", "are better than chance"),
        ("bb...bb..." * 4, "no better than chance"),
        ("." * 38 + "bb", "no better than chance"),
    ],
    ids=["foresees", "cries wolf", "too late"],
)
def test_warnings_are_held_against_chance(bench, plant, verdict):
    data = bench.data(plant * 4, ("." * 39 + "b") * 4)
    assert verdict in bench.run(bench.model(validation={"warn_ahead": 300}), data).stdout


def test_overlap_with_the_training_data_is_said(bench):
    trained_on = (("2024-03-09T15:00:00.000Z", "2024-03-09T16:01:00.000Z"),)
    said = bench.run(bench.model(trained_on=trained_on), bench.data("....")).stdout
    assert "overlaps the training data" in said
    assert "50.0%" in said
    assert "overlaps" not in bench.run(bench.model(), bench.data("....")).stdout
