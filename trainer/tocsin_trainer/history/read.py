"""From files to a `History`: each sheet is read as a piece, and the pieces are merged."""

from collections.abc import Sequence
from pathlib import Path

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.history.alike import read_alike
from tocsin_trainer.history.autumn import undo_daylight_saving
from tocsin_trainer.history.events import read_events
from tocsin_trainer.history.files import Loader, list_files, sheets_of
from tocsin_trainer.history.impossible import screen_values
from tocsin_trainer.history.labels import note_spellings
from tocsin_trainer.history.merge import line_up, merge_labels, merge_tags
from tocsin_trainer.history.options import ReadOptions
from tocsin_trainer.history.reading import Reading
from tocsin_trainer.history.samples import Piece, read_piece
from tocsin_trainer.history.sheet import NotHistoryError
from tocsin_trainer.history.silence import end_silent_tags
from tocsin_trainer.history.spacing import infer_period, span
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
    events = read_events(options.labels, reading, span(tags.values())) if options.labels else None
    period = options.period or infer_period(tags.values())
    end_silent_tags(tags, max(options.max_gap or 0, 5 * period), notes)
    screen_values(tags, notes)
    note_spellings(marks, events or (), notes)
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
