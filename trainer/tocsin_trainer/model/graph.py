"""The whole model as one ONNX graph."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx
import spox.opset.ai.onnx.v21 as op
from spox import Var, build

from tocsin_schemas.card import OUTPUTS
from tocsin_trainer.methods import Namer
from tocsin_trainer.model.detection import CLEAR, detection_graph
from tocsin_trainer.model.features import (
    LAGS,
    STATISTICS,
    Scaling,
    Signals,
    features_graph,
    in_blocks,
    sums_graph,
)
from tocsin_trainer.model.groups import Groups, groups_of
from tocsin_trainer.model.memory import Memory
from tocsin_trainer.model.novelty import novelty_graph
from tocsin_trainer.model.recognition import changeover_graph, recognition_graph
from tocsin_trainer.model.tensors import (
    as_float,
    by_condition,
    float_input,
    floats,
    index_input,
    ints,
    largest,
    part,
)

CHANGEOVER = "changeover"
"""A last output, for checking: above 0 where a changeover hides some of the window."""


def model_graph(memory: Memory, namers: Sequence[Namer]) -> onnx.ModelProto:
    """A second namer serves `memory.apart`. With none, every fault is `unknown`."""
    normals, tags, rows = memory.normals, len(memory.tags), memory.window
    window = float_input("batch", rows + LAGS, tags)
    given = index_input("batch")
    several = len(normals) > 1
    recognised = recognition_graph(window, memory.conditions) if several else op.mul(given, ints(0))
    known = op.and_(op.greater_or_equal(given, ints(0)), op.less(given, ints(len(normals))))
    condition = op.where(known, given, recognised) if several else recognised

    def chosen(parts: list[Signals[np.ndarray]] | list[Scaling[np.ndarray]]) -> list[Var]:
        return [by_condition(each, condition) for each in zip(*parts, strict=True)]

    own_signals, groups = [each.signals for each in normals], None
    if all(each.order for each in normals):
        own_signals = [in_blocks(each.signals, each.order) for each in normals]
        own_groups = zip(*(groups_of(each.order) for each in normals), strict=True)
        groups = Groups(*(by_condition(each, condition, ints) for each in own_groups))
    signals = Signals(*chosen(own_signals))
    changes = sum(len(each.kept) > 0 for each in memory.conditions) > 1
    changeover = partial(changeover_graph, conditions=memory.conditions, condition=condition)
    sums, since = sums_graph(window, signals, rows, groups, changeover if changes else None)
    scaling = Scaling(*chosen([each.scaling for each in normals]))
    features = features_graph(sums.sums, sums.fills, scaling)
    detectors = [each.detectors for each in memory.conditions]
    abnormality, contribution = detection_graph(features, detectors, condition)
    normal = op.gather(floats(np.eye(1, len(memory.classes))), op.mul(given, ints(0)))
    probabilities, novelty = normal, abnormality
    if namers:
        # Naming reads most of the model's weights, and a calm window needs no name.
        astir = op.greater(abnormality, floats(CLEAR))

        def name() -> list[Var]:
            flat = op.reshape(features, ints([-1, len(STATISTICS) * tags]))
            probabilities, novelty = _naming_graph(flat, memory, namers, condition)
            probabilities = op.where(op.unsqueeze(astir, ints([1])), probabilities, normal)
            return [probabilities, op.where(astir, novelty, floats(0))]

        probabilities, novelty = op.if_(
            op.greater(largest(abnormality, 0), floats(CLEAR)),
            then_branch=name,
            else_branch=lambda: [op.identity(normal), as_float(astir)],
        )
    expected = op.gather(floats([each.signals.mean[0] for each in normals]), condition)
    outputs = (probabilities, abnormality, novelty, expected, contribution, recognised)
    named_outputs = dict(zip(OUTPUTS, outputs, strict=True))
    named_outputs[CHANGEOVER] = since
    model = build({"window": window, "condition": given}, named_outputs)
    _hoist_constants(model.graph, model.graph)
    return model


def _hoist_constants(graph: onnx.GraphProto, top: onnx.GraphProto) -> None:
    """onnxruntime keeps several copies of a constant inside a branch, and one of an initializer."""
    for index, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _hoist_constants(attribute.g, top)
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            top.initializer.append(node.attribute[0].t)
            top.initializer[-1].name = node.output[0]
            del graph.node[index]


def _naming_graph(
    features: Var, memory: Memory, namers: Sequence[Namer], condition: Var
) -> tuple[Var, Var]:
    scores, *second = (
        op.reshape(each.graph(features), ints([0, len(memory.classes)])) for each in namers
    )
    if second:
        apart = op.const(np.isin(range(len(memory.normals)), memory.apart)[:, None])
        scores = op.where(op.gather(apart, condition), second[0], scores)
    named = op.add(op.arg_max(part(scores, 1), axis=1, keepdims=False), ints(1))
    return op.softmax(scores, axis=1), novelty_graph(features, memory.envelopes, named, condition)
