"""The whole model as one ONNX graph."""

from collections.abc import Sequence

import numpy as np
import onnx
import spox.opset.ai.onnx.v21 as op
from spox import Tensor, Var, argument, build

from tocsin_schemas.card import OUTPUTS
from tocsin_trainer.methods import Namer
from tocsin_trainer.model.detection import detection_graph
from tocsin_trainer.model.features import (
    LAGS,
    STATISTICS,
    Scaling,
    Signals,
    features_graph,
    levels_graph,
    sums_graph,
)
from tocsin_trainer.model.memory import Memory
from tocsin_trainer.model.novelty import novelty_graph
from tocsin_trainer.model.recognition import changeover_graph, recognition_graph
from tocsin_trainer.model.tensors import by_condition, float_input, floats, ints, part

CHANGEOVER = "changeover"
"""A last output, for checking: above 0 where a changeover hides some of the window."""


def model_graph(memory: Memory, namers: Sequence[Namer]) -> onnx.ModelProto:
    """A second namer serves `memory.apart`. With none, every fault is `unknown`."""
    normals, tags, rows = memory.normals, len(memory.tags), memory.window
    window = float_input("batch", rows + LAGS, tags)
    given = argument(Tensor(np.int64, ("batch",)))
    several = len(normals) > 1
    recognised = recognition_graph(window, normals) if several else op.mul(given, ints(0))
    known = op.and_(op.greater_or_equal(given, ints(0)), op.less(given, ints(len(normals))))
    condition = op.where(known, given, recognised) if several else recognised

    def chosen(parts: list[Signals[np.ndarray]] | list[Scaling[np.ndarray]]) -> list[Var]:
        return [by_condition(each, condition) for each in zip(*parts, strict=True)]

    signals = Signals(*chosen([each.signals for each in normals]))
    level, present = levels_graph(window, signals)
    changes = sum(len(each.kept) > 0 for each in memory.conditions) > 1
    since = changeover_graph(level, present, memory.conditions, condition) if changes else None
    sums = sums_graph(level, present, signals, rows, since)
    scaling = Scaling(*chosen([each.scaling for each in normals]))
    features = features_graph(sums.sums, sums.fills, scaling)
    detectors = [each.detectors for each in memory.conditions]
    abnormality, contribution = detection_graph(features, detectors, condition)
    if not namers:
        probabilities = op.gather(floats([[1]]), op.mul(given, ints(0)))
        novelty = abnormality
    else:
        flat = op.reshape(features, ints([0, len(STATISTICS) * tags]))
        scores, *second = (
            op.reshape(each.graph(flat), ints([0, len(memory.classes)])) for each in namers
        )
        if second:
            apart = op.const(np.isin(range(len(normals)), memory.apart)[:, None])
            scores = op.where(op.gather(apart, condition), second[0], scores)
        probabilities = op.softmax(scores, axis=1)
        named = op.add(op.arg_max(part(scores, 1), axis=1, keepdims=False), ints(1))
        novelty = novelty_graph(flat, memory.envelopes, named, condition)
    expected = op.gather(floats([each.signals.mean[0] for each in normals]), condition)
    outputs = (probabilities, abnormality, novelty, expected, contribution, recognised)
    named_outputs = dict(zip(OUTPUTS, outputs, strict=True))
    named_outputs[CHANGEOVER] = op.identity(floats(0) if since is None else since)
    return build({"window": window, "condition": given}, named_outputs)
