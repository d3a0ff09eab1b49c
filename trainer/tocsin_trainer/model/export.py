"""Writes the model file, and fails unless that file decides as the fitted model does."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import asdict, replace
from onnx.helper import set_model_props
from scipy.special import softmax

from tocsin_agent.core.inference import Outputs
from tocsin_agent.files import replacing
from tocsin_agent.models.model import Model, open_session
from tocsin_agent.models.structure import graph_checksum
from tocsin_schemas import card as cards
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.times import iso
from tocsin_trainer.methods import Namer
from tocsin_trainer.model import detection, novelty
from tocsin_trainer.model.faults import delays
from tocsin_trainer.model.features import LAGS, LONGEST_WINDOW
from tocsin_trainer.model.graph import CHANGEOVER, model_graph
from tocsin_trainer.model.memory import MEMORY_KEY, Memory, sidecar, to_bytes
from tocsin_trainer.model.profiles import merge_profiles
from tocsin_trainer.model.tensors import Flags, Floats, Indices

MIN_ROWS = LAGS + 1
_ROWS_TO_DOUBT = 8
"""The end of a known fault looks like no known fault for a few rows."""
_TOLERANCE = 0.02
_AGREEMENT = 0.98
"""Rounding may tip a window that lies on a boundary, such as a tree's branch."""


class Probes(NamedTuple):
    """Windows on which the file is checked, with the features that the fit had for them."""

    windows: Floats
    conditions: Indices
    features: Floats


def export(
    out: Path,
    memory: Memory,
    namers: Sequence[Namer],
    *,
    validation: dict[str, Any],
    probes: Probes | None = None,
    parent: str | None = None,
) -> cards.Card:
    """A memory with examples goes beside the model; one without rides inside it."""
    proto = model_graph(memory, namers)
    session = open_session(proto.SerializeToString())

    def run(windows: Floats, conditions: Indices) -> Outputs:
        return Outputs(*session.run(cards.OUTPUTS, {"window": windows, "condition": conditions}))

    synthetic = _synthetic(memory)
    for each in filter(None, (synthetic, probes)):
        (hidden,) = session.run(
            [CHANGEOVER], {"window": each.windows, "condition": each.conditions}
        )
        agrees = _agreement(run(each.windows, each.conditions), each, memory, namers)
        _require(out, agrees | (hidden.ravel() > 0))  # the fit leaves changeovers out
    del proto.graph.output[-1]
    shown = synthetic.windows[:3]
    said = run(shown, np.full(len(shown), -1))
    samples = tuple(
        cards.Sample(
            window[~np.isnan(window).all(axis=1)].astype("<f4").tobytes(),
            tuple(said.probabilities[index].tolist()),
            said.abnormality.item(index),
            said.novelty.item(index),
        )
        for index, window in enumerate(shown)
    )
    checksum = graph_checksum(proto.SerializeToString())
    card = replace(
        _card(memory), parent=parent, validation=validation, samples=samples, checksum=checksum
    )
    metadata = {cards.CARD_KEY: msgspec.json.encode(card).decode()}
    if memory.examples is None:
        metadata[MEMORY_KEY] = base64.b64encode(to_bytes(memory)).decode()
    set_model_props(proto, metadata)
    data = proto.SerializeToString()
    Model(data, str(out))  # what the agent would refuse is not written
    with replacing(out) as model_file:
        model_file.write(data)
        if memory.examples is not None:
            with replacing(sidecar(out)) as memory_file:
                tied = replace(memory, model=hashlib.sha256(data).hexdigest())
                memory_file.write(to_bytes(tied))
    return card


def _card(memory: Memory) -> cards.Card:
    faults = [
        cards.FaultClass(name=each.name, code=code, **asdict(delays(each.duration)))
        for code, each in enumerate(memory.faults, cards.FIRST_FAULT_CODE)
    ]
    briefest = min((each.duration for each in memory.faults), default=LONGEST_WINDOW)
    return cards.Card(
        method=memory.method,
        tags=memory.tags,
        profiles=merge_profiles([each.profiles for each in memory.conditions]),
        period=memory.period / 1000,
        max_gap=memory.max_gap / 1000,
        window=memory.window + LAGS,
        min_rows=MIN_ROWS,
        max_missing=max(len(memory.tags) // 5, *(c.most_missing for c in memory.conditions)),
        conditions=tuple(cards.Condition(each.name, each.values) for each in memory.conditions),
        condition_tag=memory.condition_tag,
        changeover_rows=memory.changeover_rows,
        classes=(cards.FaultClass(name=cards.NORMAL, code=cards.NORMAL_CODE), *faults),
        # An unknown fault may be as brief as the briefest known one.
        unknown=replace(delays(briefest), rename_delay=_ROWS_TO_DOUBT),
        thresholds=cards.Thresholds(detection.THRESHOLD, detection.CLEAR, novelty.THRESHOLD),
        trained_on=tuple((iso(first), iso(last)) for first, last in memory.trained_on),
    )


def _synthetic(memory: Memory) -> Probes:
    """Noise around each normal, with steps on some tags. No row of the plant's is in them."""
    random = np.random.default_rng(0)
    windows = np.full((12, memory.window + LAGS, len(memory.tags)), np.nan, np.float32)
    conditions = np.arange(len(windows)) % len(memory.conditions)
    features = []
    for index, (window, condition) in enumerate(zip(windows, conditions, strict=True)):
        normal = memory.normals[condition]
        levels = random.normal(0, 0.3, (12 + 2 * index, len(memory.tags)))
        levels[6:] += 4 * index * (random.random(len(memory.tags)) < 0.2)
        deviation = normal.moving / np.where(normal.moving, normal.signals.gain, 1)
        window[-len(levels) :] = normal.signals.mean + levels * deviation
        features.append(normal.features(window, np.array([len(window) - 1]))[0])
    return Probes(windows, conditions, np.stack(features))


def _agreement(said: Outputs, probes: Probes, memory: Memory, namers: Sequence[Namer]) -> Flags:
    abnormality = np.empty(len(probes.features))
    for index, each in enumerate(memory.conditions):
        if (own := probes.conditions == index).any():
            abnormality[own] = each.detectors.abnormality(probes.features[own])
    agrees = np.isclose(said.abnormality, abnormality, _TOLERANCE, _TOLERANCE)
    if namers:
        flat = probes.features.reshape(len(agrees), -1)
        apart = np.isin(probes.conditions, memory.apart)[:, None]
        scores = np.where(apart, namers[-1].scores(flat), namers[0].scores(flat))
        strange = memory.envelopes.novelty(
            flat, scores[:, 1:].argmax(axis=1) + 1, probes.conditions
        )
        alike = np.isclose(said.probabilities, softmax(scores, axis=1), 0, _TOLERANCE).all(axis=1)
        agrees &= alike | (said.abnormality <= detection.CLEAR)
        agrees &= np.isclose(said.novelty, strange, _TOLERANCE, _TOLERANCE) | (abnormality < 1)
    return agrees


def _require(out: Path, agrees: Flags) -> None:
    if (~agrees).sum() > max(1, (1 - _AGREEMENT) * len(agrees)):
        raise TocsinError(
            f"{out}: not written: the ONNX graph disagrees with the fitted model on "
            f"{(~agrees).sum()} of {len(agrees)} windows; try another --method, and report this"
        )
