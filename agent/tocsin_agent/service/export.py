"""Writes what the recorder has kept of a unit as files that the trainer reads."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tocsin_agent.files import FORMULA, replacing
from tocsin_agent.service.database import damage, decode, reading
from tocsin_agent.service.recorder import FILE, FORMAT_VERSION
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.times import iso


def export_unit(
    state_dir: Path, unit: str, out: Path, labels: Path, last: int | None
) -> tuple[int, int]:
    """Returns the number of rows and of alarms."""
    with reading(state_dir / FILE, FORMAT_VERSION) as database:
        ask = database.execute
        ask("BEGIN")  # one view, while the service goes on recording and pruning
        query = "SELECT id, layout, first, last FROM chunks WHERE unit = ? ORDER BY first, id"
        if not (chunks := ask(query, [unit]).fetchall()):
            known = ", ".join(name for (name,) in ask("SELECT unit FROM heads")) or "none"
            raise TocsinError(f"{state_dir}: no rows of {unit!r} are recorded; there are: {known}")
        since = max(chunks)[3] - last + 1 if last else chunks[0][2]
        chunks = [chunk for chunk in chunks if chunk[3] >= since]
        used = {chunk[1] for chunk in chunks}
        layouts = {
            id: (decode(tags, list[str]), period)
            for id, tags, period in ask("SELECT * FROM layouts ORDER BY id DESC")
            if id in used
        }
        tags = list(dict.fromkeys(tag for names, _ in layouts.values() for tag in names))
        places = {id: [tags.index(tag) for tag in names] for id, (names, _) in layouts.items()}
        count = 0
        with replacing(out) as file:
            file.write(_text_rows([["time", *tags]]))
            for id, layout, first, end in chunks:
                (data,) = ask("SELECT rows FROM chunks WHERE id = ?", [id]).fetchone()
                times = range(first, end + 1, layouts[layout][1])
                if not isinstance(data, bytes) or len(data) != 4 * len(times) * len(places[layout]):
                    raise damage(f"the rows at {iso(first)}; --last can leave them out")
                values = np.full((len(times), len(tags)), np.nan, np.float32)
                values[:, places[layout]] = np.frombuffer(data, "<f4").reshape(len(times), -1)
                lines = [
                    f"{iso(time)},{','.join(row)}\n"
                    for time, row in zip(times, values.astype(str).tolist(), strict=True)
                    if time >= since
                ]
                file.write("".join(lines).replace("nan", "NaN").encode())
                count += len(lines)
        query = "SELECT first, last, fault FROM alarms WHERE unit = ? AND last >= ? ORDER BY first"
        alarms = [(iso(a), iso(b), fault) for a, b, fault in ask(query, (unit, since))]
    with replacing(labels) as file:
        file.write(_text_rows([("start", "end", "fault"), *alarms]))
    return count, len(alarms)


def _text_rows(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    safe = ([f"'{cell}" if re.match(FORMULA, cell) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue().encode()
