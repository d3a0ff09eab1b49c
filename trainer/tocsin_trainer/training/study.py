"""From a history, and a parent's memory if there is one, to all of a model but its namer."""

from dataclasses import dataclass

import numpy as np

from tocsin_schemas.errors import TocsinError
from tocsin_trainer import methods
from tocsin_trainer.history import Table
from tocsin_trainer.methods import UNLABELLED, Examples
from tocsin_trainer.model.export import Probes
from tocsin_trainer.model.extraction import windows
from tocsin_trainer.model.faults import KnownFault, signature
from tocsin_trainer.model.features import STATISTICS
from tocsin_trainer.model.memory import Memory, merge_spans
from tocsin_trainer.model.normal import Normal
from tocsin_trainer.model.novelty import fit_envelopes, widened
from tocsin_trainer.model.tensors import Floats, Indices
from tocsin_trainer.training import examples as choosing
from tocsin_trainer.training import grades, selection
from tocsin_trainer.training.conditions import Described, Visit, calibrate, describe_visit, place
from tocsin_trainer.training.examples import Placed
from tocsin_trainer.training.selection import Occurrence
from tocsin_trainer.training.settings import Settings, rows_per_alarm

_USUAL_CHANGEOVER_ROWS = 16
_PROBES = 60


@dataclass(frozen=True)
class Study:
    memory: Memory
    examples: Examples
    described: list[Described]
    false_alarms: dict[int, Indices]
    """For each of those conditions, the rows of its `held_out` that would alarm."""
    probes: Probes
    notes: list[str]


def study(
    table: Table, settings: Settings, parent: Memory | None = None, window: int | None = None
) -> Study:
    """Sites that will share a model give the same `window`."""
    classes = tuple(dict.fromkeys([*(parent.classes if parent else ()), *table.classes]))
    found = selection.occurrences(table)
    normal = selection.normal_rows(table)
    window = parent.window if parent else window or selection.choose_window(normal.sum(), found)
    values, changeover = table.rows.values, 0
    if settings.condition_tag:
        split, changeover = grades.by_tag(table, normal, settings.condition_tag, settings.origin)
        # The tag selects the normal, and is no symptom.
        values = np.where(np.array(table.tags) == settings.condition_tag, np.nan, values)
    else:
        split = [grades.Grade(normal)] if settings.condition else grades.by_likeness(table, normal)
    split = [
        each._replace(rows=selection.settled(values, each.rows, found, window)) for each in split
    ]
    visits, notes = place(split, values, table, parent, settings)

    normals = dict(enumerate(parent.normals if parent else ()))
    like = max(normals.values(), key=lambda each: each.rows, default=None)
    described: dict[int, Described] = {}

    def describe(visit: Visit) -> None:
        settings.progress(f"Learning what is normal in {visit.name}")
        lender = None if visit.known and visit.known.normal is like else like
        if result := describe_visit(visit, values, table, window, lender):
            described[visit.index], normals[visit.index] = result, result.normal

    for visit in visits.values():
        describe(visit)
    placed = _place_faults(found, classes, values, visits, list(normals.values()))
    for index in sorted({condition for _, _, condition in placed} - visits.keys()):
        assert parent is not None
        known = parent.conditions[index]
        describe(Visit(index, known.name, known, known.values))

    if not described and not placed:
        raise TocsinError(
            f"{settings.origin}: there is nothing to learn from: no normal rows and no named "
            "fault; give each `unknown` event a name in the labels"
        )

    settings.progress("Describing the faults")
    ordered = list(normals.values())
    fresh = [choosing.normal_examples(each.held_out, index) for index, each in described.items()]
    fresh += choosing.fault_examples(values, placed, ordered)
    if parent:
        fresh += choosing.unlabelled_examples(table, values, ordered)
    remembered, old = choosing.gather(parent.examples if parent else None, fresh)
    examples = choosing.for_methods(remembered, old, classes, len(table.tags))
    faults = _faults(examples, placed, parent, window)

    settings.progress("Setting the alarm limits")
    conditions = dict(enumerate(parent.conditions if parent else ()))
    budget = settings.false_alarms or (parent.false_alarms if parent else 1.0)
    false_alarms = {}
    for index, each in described.items():
        conditions[index], false_alarms[index] = calibrate(
            each, table, faults, examples, rows_per_alarm(table.period, budget), settings.seed
        )
    envelopes = fit_envelopes(examples, remembered.occurrences, ordered)
    # Where only known faults can alarm, an alarm is never `unknown`.
    envelopes.allowed[[each.detectors.known_faults_only for each in conditions.values()]] = np.inf
    if parent:
        changeover = max(changeover, parent.changeover_rows)
        envelopes = widened(envelopes, parent.envelopes)
    memory = Memory(
        method=settings.method or methods.DEFAULT,
        tags=table.tags,
        period=table.period,
        max_gap=table.max_gap,
        condition_tag=settings.condition_tag,
        changeover_rows=(changeover or _USUAL_CHANGEOVER_ROWS) if settings.condition_tag else 0,
        warn_ahead=settings.warn_ahead,
        false_alarms=budget,
        trained_on=merge_spans([*_spans(table), *(parent.trained_on if parent else ())]),
        conditions=tuple(conditions.values()),
        faults=tuple(faults),
        envelopes=envelopes,
        examples=choosing.without(remembered, remembered.labels == UNLABELLED),
    )
    probes = _probes(values, placed, list(described.values()), ordered)
    return Study(memory, examples, list(described.values()), false_alarms, probes, notes)


def _place_faults(
    found: list[Occurrence],
    classes: tuple[str, ...],
    values: Floats,
    visits: dict[int, Visit],
    normals: list[Normal],
) -> Placed:
    """A fault is in the condition that the rows just before it, or else its first rows, are in."""
    placed = []
    candidates = list(visits) or list(range(len(normals)))
    for each in found:
        if each.fault:
            rows = values[max(each.context, each.start - 16) : each.start + 1]
            chosen = selection.likeliest(rows, [normals[index] for index in candidates])
            placed.append((each, classes.index(each.fault), candidates[chosen]))
    return placed


def _faults(
    examples: Examples, placed: Placed, parent: Memory | None, window: int
) -> list[KnownFault]:
    known = {each.name: each for each in parent.faults} if parent else {}
    features = examples.features.reshape(len(examples.labels), len(STATISTICS), -1)
    faults = []
    for label, name in enumerate(examples.classes[1:], 1):
        lengths = [each.stop - each.start for each, own, _ in placed if own == label]
        duration = float(np.median(lengths)) if lengths else 0.0
        count = len(lengths)
        if name in known:
            duration, count = max(duration, known[name].duration), count + known[name].occurrences
        own = features[examples.labels == label]
        common = signature(own, duration, window) if len(own) else known[name].signature
        faults.append(KnownFault(name, duration, count, common))
    return faults


def _spans(table: Table) -> list[tuple[int, int]]:
    times = table.rows.times
    return [(int(times[run.start]), int(times[run.stop - 1])) for run in table.rows.runs]


def _probes(
    values: Floats, placed: Placed, described: list[Described], normals: list[Normal]
) -> Probes:
    runs: list[tuple[Floats, Indices, int]] = [
        (values[each.context : each.stop], np.array([each.stop - each.context - 1]), condition)
        for each, _, condition in placed[:: len(placed) // _PROBES + 1]
    ]
    for each in described:
        runs.append(
            (each.series, np.linspace(0, len(each.series) - 2, 8).astype(int), each.visit.index)
        )
    return Probes(
        np.concatenate([windows(run, at, normals[c].window) for run, at, c in runs]),
        np.concatenate([np.full(len(at), c) for _, at, c in runs]),
        np.concatenate([normals[c].features(run, at) for run, at, c in runs]),
    )
