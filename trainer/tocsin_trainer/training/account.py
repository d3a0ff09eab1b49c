"""What training tells the user, and the figures that go on the card."""

from typing import Any

import numpy as np

from tocsin_schemas.times import iso
from tocsin_trainer.history import UNLABELLED, Table
from tocsin_trainer.model.calibration import lasting, peaks
from tocsin_trainer.model.memory import Memory
from tocsin_trainer.model.tensors import Indices
from tocsin_trainer.training.conditions import Described
from tocsin_trainer.training.selection import normal_rows, robust
from tocsin_trainer.training.settings import WEEK, Settings
from tocsin_trainer.training.study import Study
from tocsin_trainer.training.validation import heard, warnings

_WEAK = 0.5
_TIMES_SHOWN = 5
_UPSET = 20.0


def account(
    found: Study, naming: dict[str, Any], table: Table, settings: Settings, parent: Memory | None
) -> tuple[dict[str, Any], list[str]]:
    memory = found.memory
    notes = list(found.notes)
    if assumed := int((normal_rows(table) & (table.labels == UNLABELLED)).sum()):
        notes.append(f"Took the {assumed:,} rows that have no label as normal running.")
    conditions = {}
    for each in found.described:
        conditions[each.visit.name] = _condition(each, found, table, notes)
    if new := memory.classes[len(parent.classes) if parent else 1 :]:
        notes.append(f"New faults: {', '.join(new)}.")
    if not memory.faults:
        notes.append("No faults are labelled, so every alarm will be `unknown`.")
    alarmed = heard(found)
    if faint := [name for name, share in alarmed.items() if share < _WEAK]:
        notes.append(
            f"Too faint for the false-alarm budget in most of their own occurrences: "
            f"{', '.join(faint)}. Check their labels, or add a tag that shows them."
        )
    validation = {
        "false_alarm_budget": memory.false_alarms,
        "conditions": conditions,
        "alarmed_in_training": alarmed,
        **naming,
    }
    notes += _naming_notes(naming, parent)
    if settings.warn_ahead:
        validation["warn_ahead"] = settings.warn_ahead / 1000
        validation["warnings"] = tried = warnings(found)
        notes.append(
            f"Held out, it warned of {tried['warned']} of {tried['events']} events, where chance "
            f"would give {tried['by_chance']:.1f}"
            + ("." if tried["beats_chance"] else ": that is no better than chance.")
        )
    return _rounded(validation), notes


def _condition(
    described: Described, found: Study, table: Table, notes: list[str]
) -> dict[str, float]:
    """Its figures. What the user should know of it is added to `notes`."""
    known, budget = found.memory.conditions[described.visit.index], found.memory.false_alarms
    hours = known.normal_rows * table.period / 3.6e6
    verb = "Renewed" if described.visit.known else "Learned"
    notes.append(f"{verb} the normal of {known.name!r} from {_length(hours)} of running.")
    if hours < (needed := WEEK / 3.6e6 / budget):
        notes.append(
            f"That is too little normal to vouch for the false-alarm budget of {budget:g} a week, "
            f"so the limits are extrapolated; {_length(needed)} would do."
        )
    gains = zip(table.tags, known.normal.signals.gain[0], strict=True)
    if unused := [tag for tag, gain in gains if not gain and tag != found.memory.condition_tag]:
        notes.append(f"It ignores tags that are empty or only count upwards: {', '.join(unused)}.")
    if known.detectors.known_faults_only:
        notes.append(
            "Its normal running has upsets of every size, so only faults like the labelled ones "
            "will alarm. For `unknown` alarms too, leave out stops, and tags such as set points."
        )

    def moments(rows: Indices) -> str:
        origins = np.sort(described.origins[described.fitted][rows[:_TIMES_SHOWN]])
        return ", ".join(map(iso, table.rows.times[origins[origins >= 0]].tolist()))

    alarms = found.false_alarms[described.visit.index]
    rate = len(alarms) * WEEK / table.period / len(described.held_out)
    rows = described.series[described.fitted]
    centre, deviation = robust(rows)
    sizes = lasting(np.nan_to_num(np.abs(rows - centre) / deviation).max(axis=1), 2)
    upsets = peaks(sizes, _TIMES_SHOWN, found.memory.window)
    if shown := moments(alarms):
        notes.append(
            f"It would alarm {rate:.2g} times a week on rows taken as normal, as at {shown}. "
            "If those were faults, label them: they hold the limits up."
        )
    elif shown := moments(upsets[sizes[upsets] > _UPSET]):
        notes.append(
            f"Rows taken as normal hold large upsets, as at {shown}, and the like will not alarm. "
            "If those were faults or stops, label them, as `unknown` if they have no name."
        )
    return {"normal_hours": hours, "alarms_a_week": rate}


def _naming_notes(naming: dict[str, Any], parent: Memory | None) -> list[str]:
    notes = []
    if transfer := naming.get("transfer"):
        notes.append(
            f"Of the new fault windows, held out, {transfer['with']:.0%} are named right with "
            f"transfer from the earlier conditions and {transfer['without']:.0%} without; "
            + ("kept transfer." if transfer["used"] else "did without transfer for those faults.")
        )
    elif parent and parent.faults:
        notes.append(
            f"Carried over {len(parent.faults)} known faults by transfer; "
            "the data has no labels for them in a new condition to test that against."
        )
    if len(named := naming.get("named", {})) > 1:
        notes.append(f"Held-out fault windows named right: {np.mean(list(named.values())):.0%}.")
        if weak := [f"{name} ({share:.0%})" for name, share in named.items() if share < _WEAK]:
            notes.append(f"Hard to name, so label more of them: {', '.join(weak)}.")
    return notes


def _length(hours: float) -> str:
    if hours < 2:
        return f"{hours * 60:.3g} minutes"
    return f"{hours:.0f} hours" if hours < 72 else f"{hours / 24:.0f} days"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value
