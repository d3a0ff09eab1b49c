"""All that a model was made from, and its file `M.memory.npz`, which `adapt` reads."""

import base64
import hashlib
import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tocsin_agent.models.structure import read_metadata
from tocsin_schemas.card import TagProfile
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.versions import check_json_version
from tocsin_trainer import methods
from tocsin_trainer.model.detection import Detectors
from tocsin_trainer.model.faults import KnownFault
from tocsin_trainer.model.normal import Normal
from tocsin_trainer.model.novelty import Envelopes
from tocsin_trainer.model.tensors import Floats, Indices

MEMORY_VERSION = 1
MEMORY_KEY = "tocsin.memory"
"""Where a model that holds no rows carries its memory, in the ONNX metadata."""
_MOST_SPANS = 200


class KnownCondition(Struct, frozen=True):
    name: str
    values: tuple[float, ...]
    """Of the condition tag."""
    normal: Normal
    detectors: Detectors
    profiles: tuple[TagProfile, ...]
    most_missing: int
    normal_rows: int
    """All that were ever seen."""
    kept: Floats
    """Some of them, with a row of NaN between runs."""


class Remembered(Struct, frozen=True):
    """A bounded set of examples, as in `Examples`."""

    features: NDArray[np.float16]
    labels: Indices
    groups: Indices
    conditions: Indices
    occurrences: Indices


class Memory(Struct, frozen=True, kw_only=True):
    format_version: int = MEMORY_VERSION
    model: str = ""
    """The SHA-256 of the model file that this belongs to."""
    method: str
    tags: tuple[str, ...]
    period: int
    max_gap: int
    condition_tag: str | None = None
    changeover_rows: int = 0
    warn_ahead: int = 0
    false_alarms: float
    trained_on: tuple[tuple[int, int], ...]
    """The first and last time of each span of history."""
    conditions: tuple[KnownCondition, ...]
    faults: tuple[KnownFault, ...]
    envelopes: Envelopes
    examples: Remembered | None = None
    apart: tuple[int, ...] = ()
    """Conditions whose faults look unlike the others', and have a namer of their own."""
    namer: dict[str, NDArray[Any]] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        return ("normal", *(each.name for each in self.faults))

    @property
    def normals(self) -> list[Normal]:
        return [each.normal for each in self.conditions]

    @property
    def window(self) -> int:
        return self.conditions[0].normal.window


def merge_spans(spans: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """Joins those that overlap, and if there are very many, those with the shortest gaps."""
    firsts, lasts = np.array(sorted(spans)).T
    lasts = np.maximum.accumulate(lasts)
    gaps = firsts[1:] - lasts[:-1]
    cuts = np.sort(np.argsort(-gaps, kind="stable")[: _MOST_SPANS - 1])
    cuts = cuts[gaps[cuts] > 0]
    return tuple(
        zip(firsts[np.r_[0, cuts + 1]].tolist(), lasts[np.r_[cuts, -1]].tolist(), strict=True)
    )


def to_arrays(memory: Memory) -> dict[str, NDArray[Any]]:
    """The arrays, and under `index` the JSON that says what each is."""
    arrays: dict[str, NDArray[Any]] = {}

    def store(array: NDArray[Any]) -> str:
        arrays[name := f"array{len(arrays)}"] = np.asarray(array)
        return name

    index = msgspec.json.encode(memory, enc_hook=store)
    return {"index": np.frombuffer(index, np.uint8), **arrays}


def from_arrays(arrays: "methods.Arrays") -> Memory:
    index = arrays["index"].tobytes()
    check_json_version("memory", index, MEMORY_VERSION)
    return msgspec.json.decode(index, type=Memory, dec_hook=lambda _, name: arrays[name])


def to_bytes(memory: Memory) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **to_arrays(memory))
    return file.getvalue()


def sidecar(model: Path) -> Path:
    return model.with_suffix(".memory.npz")


def load_memory(model: Path, data: bytes) -> Memory:
    """The memory of the model file that holds `data`."""
    if carried := read_metadata(data).get(MEMORY_KEY):
        return _parse(model, base64.b64decode(carried))
    path = sidecar(model)
    if not path.is_file():
        raise TocsinError(
            f"{path}: not found; `adapt` needs this file, which was written beside {model.name}: "
            "copy it there, or train again"
        )
    memory = _parse(path, path.read_bytes())
    if memory.model != hashlib.sha256(data).hexdigest():
        raise TocsinError(
            f"{path}: it belongs to another model ({memory.model[:12]}); "
            f"copy the one that was written with {model.name}, or train again"
        )
    return memory


def _parse(path: Path, data: bytes) -> Memory:
    try:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return from_arrays(arrays)
    except TocsinError as error:
        raise TocsinError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise TocsinError(f"{path}: its memory is damaged; copy it again, or train again") from None
