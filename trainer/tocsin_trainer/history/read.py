"""From files to a `History`.

Files hold sheets of cells. A sheet has blocks of columns that share their times, and in a block
each column has a role. The samples of all blocks are then merged, tag by tag.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from tocsin_agent.core.history import Series
from tocsin_schemas import limits
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.times import iso
from tocsin_trainer.history.alike import read_alike
from tocsin_trainer.history.autumn import undo_daylight_saving
from tocsin_trainer.history.events import read_events
from tocsin_trainer.history.files import Loader, list_files, sheets_of
from tocsin_trainer.history.labels import Event, Marks, label_key
from tocsin_trainer.history.merge import line_up, merge_labels, merge_tags, span
from tocsin_trainer.history.options import ReadOptions
from tocsin_trainer.history.reading import Reading
from tocsin_trainer.history.samples import Piece, read_piece
from tocsin_trainer.history.sheet import NotHistoryError, listed
from tocsin_trainer.history.silence import end_silent_tags
from tocsin_trainer.history.spacing import infer_period
from tocsin_trainer.history.table import History
from tocsin_trainer.history.times import AmbiguousDateError


def read_history(paths: Sequence[Path], options: ReadOptions | None = None) -> History:
    reading = Reading(options or ReadOptions())
    options, notes = reading.options, reading.notes
    origin = ", ".join(map(str, paths[:3])) + (" and others" if paths[3:] else "")
    pieces = _read_pieces(paths, reading)
    reading.picked.check(origin)
    reading.ignored.check(origin)
    if not any(len(series.times) for piece in pieces for _, series in piece.tags):
        raise TocsinError(f"{origin}: there are no tags to read; check the export, and --ignore")
    undated = [piece for piece in pieces if not piece.dated]
    if undated and len(undated) < len(pieces):
        raise TocsinError(f"{undated[0].origin} has no dates and other files do; read them apart")
    line_up(undated)
    undo_daylight_saving(pieces, reading)
    tags, marks = merge_tags(pieces, notes), merge_labels(pieces)
    if options.label_column and not marks:
        raise TocsinError(f"{origin}: no column {options.label_column!r}; check --label-column")
    events = None
    if options.labels:
        whole = span(list(tags.values()))
        events = read_events(Path(options.labels), reading, whole)
        _check_events(events, whole, options.labels, notes)
    period = options.period or infer_period(tags.values())
    end_silent_tags(tags, max(options.max_gap or 0, 5 * period), notes)
    _note_impossible(tags, notes)
    _note_spellings(marks, events or (), notes)
    return History(
        origin=origin,
        tags=tags,
        period=period,
        max_gap=options.max_gap,
        marks=marks,
        events=events,
        timed=not undated,
        layouts={piece.origin: piece.layout for piece in pieces},
        notes=tuple(dict.fromkeys(notes)),
    )


def _read_pieces(paths: Sequence[Path], reading: Reading) -> list[Piece]:
    pieces: list[Piece] = []
    unsure: list[Loader] = []
    passed: list[NotHistoryError] = []
    files = list_files(paths, reading.options.labels, reading.notes)
    for path in read_alike(list(files), reading, pieces):
        before, errors = len(pieces) + len(unsure), []
        for load in sheets_of(path, reading.options):
            try:
                pieces.append(read_piece(load(), reading))
            except AmbiguousDateError:
                unsure.append(load)
            except NotHistoryError as error:
                errors.append(error)
        if files[path] and before == len(pieces) + len(unsure):
            raise errors[0] if errors else TocsinError(f"{path}: there is no table in it")
        passed += errors
    pieces += [read_piece(load(), reading) for load in unsure]
    if passed and not pieces:
        raise passed[0]
    reading.notes += [
        f"{str(error).rpartition(';')[0] or error}, so it was not read" for error in passed
    ]
    return pieces


def _check_events(
    events: Sequence[Event], whole: tuple[int, int], path: Path, notes: list[str]
) -> None:
    outside = [event for event in events if event.end < whole[0] or event.start > whole[1]]
    if outside:
        message = (
            f"{path}: {len(outside)} of {len(events)} events, such as the one at "
            f"{iso(outside[0].start)}, lie outside the data ({iso(whole[0])} to {iso(whole[1])})"
        )
        # A log that goes on before and after the data simply had a quiet time.
        if len(outside) == len(events) and len({event.end < whole[0] for event in events}) == 1:
            raise TocsinError(f"{message}; check the dates, or leave out --labels")
        notes.append(message)
    if nameless := sum(not event.fault for event in events):
        notes.append(f"{path}: {nameless} of its events name no fault, so they are unlabelled")
    ordered = sorted(events)
    for earlier, later in pairwise(ordered):
        if later.start < earlier.end and label_key(later.fault) != label_key(earlier.fault):
            notes.append(
                f"{path}: events overlap, first at {iso(later.start)}; "
                "a row takes the fault that began last"
            )
            break


def _note_impossible(tags: dict[str, Series], notes: list[str]) -> None:
    def extreme(values: np.ndarray) -> float:
        return float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)))

    spiked = {name: tag for name, tag in tags.items() if extreme(tag.values) >= limits.MAGNITUDE}
    if spiked:
        count = sum(np.count_nonzero(np.abs(t.values) >= limits.MAGNITUDE) for t in spiked.values())
        notes.append(
            f"{count:,} spikes beyond {limits.MAGNITUDE:g} in {listed(list(spiked))} "
            "never reach a model"
        )


def _note_spellings(marks: Marks | None, events: Sequence[Event], notes: list[str]) -> None:
    ways: dict[str, list[str]] = {}
    for name in dict.fromkeys([*(marks.names if marks else ()), *(e.fault for e in events)]):
        ways.setdefault(label_key(name), []).append(name)
    notes += [f"{listed(names)} are one label" for key, names in ways.items() if key and names[1:]]
