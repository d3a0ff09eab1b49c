"""Gathers the rows of all watches that share a model, and judges them in one call."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from tocsin_agent.core.framer import Frame, Phase
from tocsin_agent.core.inference import Floats, Judge, Outputs
from tocsin_agent.core.watch import Watch
from tocsin_schemas.errors import TocsinError

Listener = Callable[[Frame, Outputs | None, int], None]
"""Called after a watch has taken a frame, with the outputs and their index if it was judged."""
Spread = Callable[[Callable[[int], Outputs], Iterable[int]], Iterable[Outputs]]
"""As `map`."""

_VALUES = 1 << 17
"""In one call. The model needs ten times their memory, and larger batches are little faster."""


class Batch:
    def __init__(self, model: Judge, calls: int = 1, spread: Spread = map) -> None:
        """It gathers the windows for this many calls, which `spread` may make side by side."""
        card, self._spread = model.card, spread
        self._in_a_call = max(1, min(256, _VALUES // (card.window * len(card.tags))))
        size = calls * self._in_a_call
        self.model, self._rows = model, card.window
        self.failure = ""
        """Why the model last failed to run. The caller empties it."""
        self._windows = np.empty((size, card.window, len(card.tags)), np.float32)
        self._conditions = np.empty(size, np.int64)
        self._asked: list[Watch] = []
        self._queue: list[tuple[Watch, Frame, Listener]] = []

    def add(self, watch: Watch, frame: Frame, listener: Listener) -> None:
        """Take the frame that the watch's framer has just made."""
        self._queue.append((watch, frame, listener))
        if frame.phase is Phase.READY:
            self._windows[len(self._asked)] = watch.framer.window.last(self._rows)
            self._conditions[len(self._asked)] = frame.condition
            self._asked.append(watch)
        if len(self._queue) == len(self._windows):
            self.run()

    def run(self) -> None:
        """Judge all that waits, in order."""
        queue, asked, self._queue, self._asked = self._queue, self._asked, [], []
        count, index = len(asked), 0
        outputs = self._ask(self._windows[:count], self._conditions[:count]) if asked else None
        again: dict[tuple[int, int], tuple[Outputs | None, int]] = {}
        for watch, frame, listener in queue:
            answer, at = outputs if frame.phase is Phase.READY else None, index
            if answer and (held := watch.held_condition(frame, answer, index)) is not None:
                if (index, held) not in again:
                    # The watch's later rows will most likely need the same, so ask for all now.
                    rows = [row for row in range(index, count) if asked[row] is watch]
                    second = self._ask(self._windows[rows], np.full(len(rows), held, np.int64))
                    again.update({(row, held): (second, n) for n, row in enumerate(rows)})
                answer, at = again[index, held]
            if answer:
                watch.judge(frame, answer, at)
            else:
                watch.skip(frame)
            listener(frame, answer, at)
            index += frame.phase is Phase.READY

    def _ask(self, windows: Floats, conditions: NDArray[np.int64]) -> Outputs | None:
        """A model that fails leaves its own units blind, and no others."""

        def call(start: int) -> Outputs:
            part = slice(start, start + self._in_a_call)
            return self.model.run(windows[part], conditions[part])

        try:
            parts = list(self._spread(call, range(0, len(windows), self._in_a_call)))
        except TocsinError as error:
            self.failure = str(error)
            return None
        return Outputs(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]
