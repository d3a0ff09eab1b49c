"""Runs the graphs of `features` on history, so that training sees what the model will."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnxruntime import InferenceSession
from spox import build

from tocsin_agent.models.model import open_session
from tocsin_trainer.cores import on_every_core
from tocsin_trainer.model.features import (
    LAGS,
    MEAN_COUNT,
    STATISTICS,
    Scaling,
    Signals,
    Sums,
    features_graph,
    in_blocks,
    sums_graph,
)
from tocsin_trainer.model.groups import Groups, Order, groups_of
from tocsin_trainer.model.tensors import (
    Floats,
    Indices,
    float_input,
    index_input,
)

_BATCH_VALUES = 100_000


def windows(values: Floats, at: Indices, rows: int) -> Floats:
    """Those that end at these rows of one run."""
    span = rows + LAGS
    first = int(at.min()) - span + 1
    stretch = values[max(first, 0) : at.max() + 1]
    if first < 0:
        stretch = np.vstack([np.full((-first, values.shape[1]), np.nan, np.float32), stretch])
    view = sliding_window_view(stretch, span, axis=0).transpose(0, 2, 1)
    return np.ascontiguousarray(view[at - at.min()])


def run_sums(
    values: Floats, at: Indices, signals: Signals[Floats], rows: int, order: Order
) -> Sums[Floats]:
    parts = (
        in_blocks(signals, order)._asdict() | groups_of(order)._asdict()
        if order
        else signals._asdict()
    )
    given = {name: each[None] for name, each in parts.items()}
    session = _sums_session(tuple(each.shape for each in given.values()), rows)
    size = max(1, _BATCH_VALUES // ((rows + LAGS) * values.shape[1]))

    def run(start: int) -> list[Floats]:
        feed = {"window": windows(values, at[start : start + size], rows), **given}
        return list(session.run(None, feed))

    batches = on_every_core(run, range(0, len(at), size))
    return Sums(*(np.concatenate(each) for each in zip(*batches, strict=True)))


def run_features(sums: Sums[Floats], scaling: Scaling[Floats]) -> Floats:
    given = {name: each[None] for name, each in scaling._asdict().items()}
    features: Floats = _features_session().run(
        None, {"sums": sums.sums, "fills": sums.fills, **given}
    )[0]
    return features


@cache
def _sums_session(shapes: tuple[tuple[int, ...], ...], rows: int) -> InferenceSession:
    """`shapes` are those of the signals, and then of any groups."""
    window, count = float_input("batch", rows + LAGS, shapes[0][-1]), len(Signals._fields)
    signals = Signals(*(float_input(*shape) for shape in shapes[:count]))
    groups = Groups(*(index_input(*shape) for shape in shapes[count:])) if shapes[count:] else None
    sums, _ = sums_graph(window, signals, rows, groups)
    inputs = {"window": window, **signals._asdict(), **(groups._asdict() if groups else {})}
    model = build(inputs, sums._asdict())
    return open_session(model.SerializeToString())


@cache
def _features_session() -> InferenceSession:
    count = len(STATISTICS)
    sums, fills = (float_input("batch", count, "tags") for _ in range(2))
    heights = (count - MEAN_COUNT, count)
    scaling = Scaling(*(float_input(1, height, "tags") for height in heights))
    inputs = {"sums": sums, "fills": fills, **scaling._asdict()}
    model = build(inputs, {"features": features_graph(sums, fills, scaling)})
    return open_session(model.SerializeToString())
