"""Opening the gateway's SQLite files, each of which carries its format version."""

import contextlib
import logging
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from tocsin_schemas.errors import TocsinError
from tocsin_schemas.versions import check_version

log = logging.getLogger(__name__)

_Value = TypeVar("_Value")


def open_database(path: Path, version: int, settings: str, schema: str) -> sqlite3.Connection:
    """A damaged file is set aside and a new one begun, for nobody is there to mend it."""
    database = sqlite3.connect(path, timeout=1)
    try:
        found = _version(database, path, version)
        database.executescript(settings)
        if found:
            database.execute("SELECT count(*) FROM sqlite_schema").fetchone()
        else:
            database.executescript(f"BEGIN; {schema}; PRAGMA user_version = {version}; COMMIT")
    except sqlite3.DatabaseError as error:
        database.close()
        if not is_damage(error):
            raise
        set_aside(path, error)
        return open_database(path, version, settings, schema)
    return database


def damage(what: str) -> sqlite3.Error:
    """SQLite keeps no checksums, so a value that has rotted shows only to its reader."""
    error = sqlite3.DatabaseError(f"a stored value is damaged: {what}")
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def decode(stored: bytes, kind: type[_Value]) -> _Value:
    try:
        return msgspec.json.decode(stored, type=kind)
    except (msgspec.DecodeError, TypeError, UnicodeDecodeError) as error:
        raise damage(str(error)) from None


def is_damage(error: sqlite3.Error) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(path: Path, error: sqlite3.Error) -> None:
    stamp = time.time_ns()
    for part in path.parent.glob(f"{path.name}*"):
        part.rename(path.with_name(f"damaged-{stamp}-{part.name}"))
    log.error("%s: %s; it is kept as damaged-%s-%s", path, error, stamp, path.name)


def was_set_aside(path: Path) -> bool:
    return any(path.parent.glob(f"damaged-*-{path.name}"))


@contextlib.contextmanager
def reading(path: Path, version: int) -> Iterator[sqlite3.Connection]:
    """For commands, whether or not the service runs."""
    if not path.exists():
        raise TocsinError(f"{path}: there is no such file; has the agent run with this config?")
    try:
        # Not read-only: after a crash, the first reader must roll the journal back.
        with contextlib.closing(sqlite3.connect(path)) as database:
            _version(database, path, version)
            yield database
    except sqlite3.Error as error:
        raise TocsinError(f"{path}: {error}") from None


def _version(database: sqlite3.Connection, path: Path, version: int) -> int:
    found: int = database.execute("PRAGMA user_version").fetchone()[0]
    try:
        if found:  # a new file has none yet
            check_version("database", found, version)
    except TocsinError as error:
        raise TocsinError(f"{path}: {error}") from None
    return found
