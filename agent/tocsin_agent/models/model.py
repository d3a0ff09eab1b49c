"""A model file, checked and ready to run."""

import math
import time
from pathlib import Path

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import NDArray

from tocsin_agent.core.inference import RECOGNISE, Floats, Outputs
from tocsin_agent.models.files import model_id, read_model_file
from tocsin_agent.models.structure import graph_checksum, read_metadata
from tocsin_schemas import limits
from tocsin_schemas.card import CARD_KEY, FORMAT_VERSION, OUTPUTS, Card, Sample
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.versions import check_json_version

TOLERANCE = 1e-2
"""How far another processor's float32 arithmetic may move a sample's outputs."""


def open_session(data: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # A pool of threads spins between runs, and costs more than the model itself.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Batches vary in size, and these would keep the memory of the largest for ever.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    # It keeps the file's bytes only to fall back to another provider, and there is none.
    session.disable_fallback()
    session._model_bytes = None
    return session


def load_model(path: Path) -> "Model":
    return Model(read_model_file(path), str(path))


class Model:
    """Raises TocsinError, naming `origin`, unless the file does what its card says."""

    def __init__(self, data: bytes, origin: str) -> None:
        self.id = model_id(data)
        self.spent, self.seconds = 0.0, math.inf
        try:
            self.card = _read_card(read_metadata(data))
            self._session = open_session(data)
            self._rehearse()
            if self.card.checksum not in (None, graph_checksum(data)):
                raise ValueError("it is damaged: its graph does not match the card's checksum")
        except (ValueError, TocsinError) as error:
            raise TocsinError(f"{origin}: {error}") from None
        except Exception as error:  # onnxruntime's errors share no base class
            raise TocsinError(f"{origin}: {_failure(error)}") from None

    def run(self, windows: Floats, conditions: NDArray[np.int64]) -> Outputs:
        started = time.thread_time()
        try:
            return Outputs(
                *self._session.run(OUTPUTS, {"window": windows, "condition": conditions})
            )
        except Exception as error:
            raise TocsinError(_failure(error)) from None
        finally:
            self.spent += time.thread_time() - started

    def _rehearse(self) -> None:
        card = self.card
        usual = [(profile.low + profile.high) / 2 for profile in card.profiles]
        pair = np.tile(np.array(usual, np.float32), (2, card.window, 1))
        pair[1, : -card.min_rows] = np.nan
        outputs = self._run_timed(pair)
        tags = (2, len(card.tags))
        shapes = ((2, len(card.classes)), (2,), (2,), tags, tags, (2,))
        for name, output, shape in zip(OUTPUTS, outputs, shapes, strict=True):
            if getattr(output, "shape", None) != shape:
                raise ValueError(f"its output `{name}` does not have the shape that its card gives")
        for number, sample in enumerate(card.samples, 1):
            if not self._repeats(sample):
                raise ValueError(f"it fails its own sample window {number}: export it again")

    def _repeats(self, sample: Sample) -> bool:
        rows = np.frombuffer(sample.window, "<f4").reshape(-1, len(self.card.tags))
        window = np.full((1, self.card.window, len(self.card.tags)), np.nan, np.float32)
        window[0, -len(rows) :] = rows
        outputs = self._run_timed(window)
        found = [*outputs.probabilities[0], outputs.abnormality[0], outputs.novelty[0]]
        stated = [*sample.probabilities, sample.abnormality, sample.novelty]
        return np.allclose(found, stated, TOLERANCE, TOLERANCE)

    def _run_timed(self, windows: Floats) -> Outputs:
        # CPU time, so that a busy gateway does not refuse a good model.
        before = self.spent
        outputs = self.run(windows, np.full(len(windows), RECOGNISE, np.int64))
        if (seconds := (self.spent - before) / len(windows)) > limits.MODEL_SECONDS:
            raise ValueError(
                f"it is too slow: {seconds:.2f} s a window, and the limit is {limits.MODEL_SECONDS}"
            )
        self.seconds = min(self.seconds, seconds)
        return outputs


def _failure(error: Exception) -> str:
    return f"onnxruntime cannot run the model: {' '.join(str(error).split())[:300]}"


def _read_card(metadata: dict[str, bytes]) -> Card:
    if CARD_KEY not in metadata:
        raise ValueError("it has no Tocsin card: it is cut short, or not from `tocsin train`")
    try:
        check_json_version("model", metadata[CARD_KEY], FORMAT_VERSION)
        return msgspec.json.decode(metadata[CARD_KEY], type=Card)
    except msgspec.DecodeError as error:
        raise ValueError(f"its card is damaged: {error}") from None
