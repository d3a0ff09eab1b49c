"""What training tells the user, and the figures that go on the card."""

from typing import Any

import numpy as np

from tocsin_trainer.history import UNLABELLED, Table
from tocsin_trainer.model.memory import Memory
from tocsin_trainer.training.selection import normal_rows
from tocsin_trainer.training.settings import WEEK, Settings
from tocsin_trainer.training.study import Study

_WEAK = 0.5


def account(
    found: Study, naming: dict[str, Any], table: Table, settings: Settings, parent: Memory | None
) -> tuple[dict[str, Any], list[str]]:
    memory = found.memory
    hours = {each.name: each.normal_rows * table.period / 3.6e6 for each in memory.conditions}
    validation = {"false_alarm_budget": memory.false_alarms, "normal_hours": hours, **naming}
    if settings.warn_ahead:
        validation["warn_ahead"] = settings.warn_ahead / 1000
    notes = list(found.notes)
    if assumed := int((normal_rows(table) & (table.labels == UNLABELLED)).sum()):
        notes.append(f"Took the {assumed:,} rows that have no label as normal running.")
    for each in found.described:
        name = each.visit.name
        verb = "Renewed" if each.visit.known else "Learned"
        notes.append(f"{verb} the normal of {name!r} from {_length(hours[name])} of running.")
        if hours[name] < (needed := WEEK / 3.6e6 / memory.false_alarms):
            notes.append(
                f"That is too little normal to vouch for the budget of {memory.false_alarms:g} "
                f"false alarms a week, so the limits are extrapolated; {_length(needed)} would do."
            )
    new = memory.classes[len(parent.classes) if parent else 1 :]
    if new:
        notes.append(f"New faults: {', '.join(new)}.")
    if not memory.faults:
        notes.append("No faults are labelled, so every alarm will be `unknown`.")
    return _rounded(validation), notes + _naming_notes(naming, parent)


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
