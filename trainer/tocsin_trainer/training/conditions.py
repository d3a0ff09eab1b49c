"""Settles which condition each row of a history is in, and describes each one's normal."""

from dataclasses import dataclass, field

import numpy as np

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.history import Table
from tocsin_trainer.methods import Examples
from tocsin_trainer.model.calibration import (
    BUDGET_SHARE,
    MARGIN,
    fit_detectors,
    lasting,
    peaks,
    with_forest,
)
from tocsin_trainer.model.detection import THRESHOLD, Detectors
from tocsin_trainer.model.faults import KnownFault, on_delay
from tocsin_trainer.model.memory import KnownCondition, Memory
from tocsin_trainer.model.normal import Normal, describe
from tocsin_trainer.model.profiles import merge_profiles, profile
from tocsin_trainer.model.tensors import Flags, Floats, Indices
from tocsin_trainer.training.grades import MOST_CONDITIONS, Grade
from tocsin_trainer.training.selection import (
    FEWEST_NORMAL_ROWS,
    joined,
    likeliest,
    robust,
    stretches,
    thinned,
)
from tocsin_trainer.training.settings import Settings

_FITTED_VALUES = 600_000
"""Rows times tags that a normal is fitted on. Any further rows only test its limits."""
_KEPT_VALUES = 320_000
_BLOCK_ROWS = 500
_SAME_IF_ABNORMAL_BELOW, _NEAR, _TIGHTER = 0.25, 4.0, 0.1


@dataclass
class Visit:
    """A condition that the data at hand is from."""

    index: int
    name: str
    known: KnownCondition | None
    values: tuple[float, ...] = ()
    grades: list[Flags] = field(default_factory=list)


@dataclass(frozen=True)
class Described:
    visit: Visit
    normal: Normal
    series: Floats
    """Its normal rows, remembered ones first, with a row of NaN between runs."""
    origins: Indices
    """Each one's row in the table, or -1."""
    fitted: Flags
    held_out: Floats
    """The features of the `fitted` rows."""


def place(
    grades: list[Grade], values: Floats, table: Table, parent: Memory | None, settings: Settings
) -> tuple[dict[int, Visit], list[str]]:
    """Each grade joins a condition that the parent knows, or becomes a new one."""
    known = parent.conditions if parent else ()
    visits: dict[int, Visit] = {}
    notes = []
    for grade in grades:
        count = int(grade.rows.sum())
        index = _match(grade, values, table, parent, settings) if parent and count else None
        if index is not None:
            visit = Visit(index, known[index].name, known[index], known[index].values)
        elif count >= FEWEST_NORMAL_ROWS:
            index = max([len(known) - 1, *visits]) + 1
            taken = [*(each.name for each in known), *(each.name for each in visits.values())]
            selected = () if grade.value is None else (grade.value,)
            visit = Visit(index, _name(grade, settings, taken), None, selected)
        elif len(grades) > 1:
            notes.append(f"Left out grade {grade.value}: it has only {count} normal rows.")
            continue
        elif count or not parent:
            break
        else:
            return visits, notes
        visits.setdefault(index, visit).grades.append(grade.rows)
    if not visits and grades:
        raise TocsinError(
            f"{settings.origin}: {max(each.rows.sum() for each in grades)} rows of normal running "
            f"are too few to describe a condition; give at least {FEWEST_NORMAL_ROWS}, "
            "and better a few hundred"
        )
    if max(visits, default=0) >= MOST_CONDITIONS:
        raise TocsinError(
            f"{settings.origin}: a model holds at most {MOST_CONDITIONS} conditions; "
            "name one to replace with --condition, or train again"
        )
    return visits, notes


def _name(grade: Grade, settings: Settings, taken: list[str]) -> str:
    wanted = settings.condition
    if grade.value is not None:
        wanted = wanted or f"{settings.condition_tag} {grade.value:.10g}"
    numbered = (f"{wanted or 'condition'} {n}" for n in range(len(taken) + 1, 2 * len(taken) + 2))
    return next(name for name in (wanted, *numbered) if name and name not in taken)


def _match(
    grade: Grade, values: Floats, table: Table, parent: Memory, settings: Settings
) -> int | None:
    if grade.value is not None or settings.condition:
        for index, each in enumerate(parent.conditions):
            if grade.value in each.values or settings.condition == each.name:
                return index
        return None
    series, origins = joined(values, stretches(grade.rows, table))
    at = np.flatnonzero(origins >= 0)
    at = at[:: max(1, len(at) // 300)]
    index = likeliest(series[at], parent.normals)
    nearest = parent.conditions[index]
    if not len(nearest.kept) and len(at) >= FEWEST_NORMAL_ROWS:
        return None  # another site's, of which no rows are here to add to
    signals = nearest.normal.signals
    centre, deviation = robust(series[at])
    tighter = (deviation * signals.gain < _TIGHTER).any()
    if tighter and len(at) >= 3 * FEWEST_NORMAL_ROWS:
        return None  # one setting within a wide normal: on its own it shows fainter faults
    shift = np.nan_to_num((centre - signals.mean) * signals.gain)
    if np.abs(shift).max() < _NEAR:
        return index  # too close to be told apart row by row
    abnormal = nearest.detectors.abnormality(nearest.normal.features(series, at)) > THRESHOLD
    return index if abnormal.mean() < _SAME_IF_ABNORMAL_BELOW else None


def describe_visit(
    visit: Visit, values: Floats, table: Table, window: int, like: Normal | None
) -> Described | None:
    """None if there are too few rows, and the known normal must stand."""
    parts = [each for rows in visit.grades for each in stretches(rows, table)]
    series, origins = joined(values, parts) if parts else (values[:0], np.empty(0, np.intp))
    if visit.known:
        series = np.vstack([visit.known.kept, series])
        origins = np.r_[np.full(len(visit.known.kept), -1), origins]
    if len(series) < FEWEST_NORMAL_ROWS:
        return None
    fitted = thinned(len(series), max(_FITTED_VALUES // values.shape[1], 2000), _BLOCK_ROWS)
    normal, held_out = describe(_broken(series, fitted), window, like)
    return Described(visit, normal, series, origins, fitted, held_out)


def _broken(series: Floats, chosen: Flags) -> Floats:
    """The chosen rows, with NaN for the last before each jump."""
    rows = series[chosen]
    rows[np.diff(np.flatnonzero(chosen), append=len(series)) > 1] = np.nan
    return rows


def calibrate(
    described: Described,
    table: Table,
    faults: list[KnownFault],
    examples: Examples,
    rows_per_alarm: float,
    seed: int,
) -> tuple[KnownCondition, Indices]:
    """The condition, and the rows of `held_out` at which it would raise a false alarm."""
    visit, series, held_out = described.visit, described.series, described.held_out
    detectors = fit_detectors(described.normal, held_out, faults, rows_per_alarm)
    scores = detectors.abnormality(held_out)
    brief = [label for label, each in enumerate(faults, 1) if each.brief_and_frequent]
    if len(faulty := examples.features[np.isin(examples.labels, brief)]):
        faulty = faulty.reshape(-1, *held_out.shape[1:])
        detectors, more = with_forest(detectors, held_out, faulty, rows_per_alarm, seed)
        scores = np.maximum(scores, more)
    scores = lasting(scores, on_delay(faults))
    tops = peaks(scores, len(scores), described.normal.window // 2)
    detectors = _tested_on_the_rest(detectors, described, rows_per_alarm, on_delay(faults))
    fresh = table.rows.values[described.origins[described.origins >= 0]]
    profiles = [visit.known.profiles] if visit.known else []
    missing = [visit.known.most_missing] if visit.known else []
    if len(fresh) >= FEWEST_NORMAL_ROWS:
        profiles.append(tuple(map(profile, fresh.T)))
        missing.append(int(np.quantile(np.isnan(fresh).sum(axis=1), 0.99, method="higher")))
    most = max(_KEPT_VALUES // series.shape[1], 1000)
    known = KnownCondition(
        visit.name,
        visit.values,
        described.normal,
        detectors,
        merge_profiles(profiles),
        max(missing),
        len(fresh) + (visit.known.normal_rows if visit.known else 0),
        _broken(series, thinned(len(series), most, _BLOCK_ROWS)),
    )
    return known, tops[scores[tops] > THRESHOLD]


def _tested_on_the_rest(
    detectors: Detectors, described: Described, rows_per_alarm: float, delay: int
) -> Detectors:
    """Raises the limits until the rows that were not fitted on keep to the budget too."""
    rest = np.flatnonzero(~described.fitted)
    if not len(rest):
        return detectors
    normal = described.normal
    pieces = np.array_split(rest, -(-len(rest) * described.series.shape[1] // 50_000))
    scores = np.concatenate(
        [detectors.abnormality(normal.features(described.series, at)) for at in pieces]
    )
    scores = lasting(scores, delay)
    allowed = int(BUDGET_SHARE * len(rest) / rows_per_alarm)
    highest = scores[peaks(scores, allowed + 1, normal.window)[-1]]
    return detectors.raised(max(1.0, MARGIN * float(highest)))
