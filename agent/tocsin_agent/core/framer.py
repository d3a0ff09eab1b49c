"""From grid rows to the windows that a model is asked about. Needs no answer from the model."""

import math
import struct
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tocsin_agent.core.inference import RECOGNISE
from tocsin_agent.core.quality import flaw
from tocsin_agent.core.window import Window
from tocsin_schemas import limits
from tocsin_schemas.card import Card, TagProfile
from tocsin_schemas.config import Suppress

NO_FLAWS: dict[str, str] = {}
_HIGHEST_CODE = max(limits.MISSING_CODES)


class Phase(Enum):
    READY = auto()
    WARMING = auto()
    BLIND = auto()
    SUPPRESSED = auto()
    GAP = auto()
    STALL = auto()
    """A gap that is the agent's own doing, and so says nothing of the fault."""
    SHED = auto()
    """Ready, but passed over by an overloaded gateway."""


class Frame(NamedTuple):
    time: int
    phase: Phase
    values: bytes = b""
    """Little-endian float32: the form in which windows and the recorder keep them."""
    flaws: dict[str, str] = NO_FLAWS
    """Why each unusable tag is NaN."""
    condition: int = RECOGNISE
    fresh: bool = True
    """Whether anything differs from the row before."""


class Framer:
    def __init__(self, card: Card, suppress: Suppress | None) -> None:
        self.window = Window(card.window, len(card.tags))
        self.time: int | None = None
        self.good_rows = 0
        self._card, self._suppress = card, suppress
        self._period, self._max_gap = card.period_ms, card.max_gap_ms
        self._tags = len(card.tags)
        self._selector = card.tags.index(card.condition_tag) if card.condition_tag else None
        own = suppress and suppress.tag in card.tags
        self._plant_state = card.tags.index(suppress.tag) if suppress and own else self._tags
        self._selected = {
            _rounded(value): index
            for index, condition in enumerate(card.conditions)
            for value in condition.values
        }
        self._selection = math.nan
        self._pack, self._previous = struct.Struct(f"<{self._tags}f").pack, b""
        self._blind_rows = self._changeover_rows = self._settle_rows = 0

    def frame(self, time: int, values: list[float] | None) -> Frame:
        """Take a row: the card's tags, then any plant-state tag not among them. None is a gap."""
        if values is None:
            self._empty()
            self.time, self._selection, self._changeover_rows = None, math.nan, 0
            return Frame(time, Phase.GAP)
        if self.time is not None and time - self.time != self._period:
            self._bridge(time - self.time)
        self.time = time
        if self._suppress:
            plant_state = values[self._plant_state] if self._plant_state < len(values) else math.nan
            values = values[: self._tags]
            if self._suppressed(self._suppress, plant_state):
                self._empty()
                return Frame(time, Phase.SUPPRESSED)
        flaws = NO_FLAWS
        if not math.hypot(*values) < limits.MAGNITUDE or min(values) <= _HIGHEST_CODE:
            tagged = list(zip(self._card.tags, values, self._card.profiles, strict=True))
            flaws = {tag: why for tag, value, usual in tagged if (why := _flaw(value, usual))}
            values = [math.nan if tag in flaws else value for tag, value, _ in tagged]
        row = self._pack(*values)
        fresh, self._previous = row != self._previous, row
        condition = RECOGNISE if self._selector is None else self._select(values[self._selector])
        return Frame(time, self._append(row, len(flaws)), row, flaws, condition, fresh)

    def has_row(self, time: int) -> bool:
        """After a restart, a source may repeat the samples of rows that were recorded before it."""
        return self.time is not None and 0 <= self.time - time <= self._max_gap

    def start_settling(self) -> None:
        if self._suppress:
            self._settle_rows = math.ceil(self._suppress.settle * 1000 / self._period) + 1

    def blind(self, missing: int) -> bool:
        return missing > self._card.max_missing or missing == self._tags

    def inherit(self, other: "Framer") -> None:
        """Carry on from another model's rows, as far as they fit this one."""
        self._settle_rows = other._settle_rows
        if other._period != self._period:
            return
        theirs = {tag: column for column, tag in enumerate(other._card.tags)}
        for column, tag in enumerate(self._card.tags):
            if tag in theirs:
                self.window.copy_column(column, other.window, theirs[tag])
        self.time, self._blind_rows = other.time, other._blind_rows
        if theirs.keys() >= set(self._card.tags):
            self.good_rows = other.good_rows
            if other._previous:
                previous = np.frombuffer(other._previous, "<f4")
                self._previous = previous[[theirs[tag] for tag in self._card.tags]].tobytes()
        if other._card.condition_tag == self._card.condition_tag:
            self._selection, self._changeover_rows = other._selection, other._changeover_rows

    def _append(self, row: bytes, missing: int) -> Phase:
        blind = self.blind(missing)
        if self._changeover_rows:
            self._changeover_rows -= 1
            return Phase.BLIND if blind else Phase.WARMING
        self.window.append(row)
        if blind:
            self._blind_rows += 1
            if self._blind_rows > self._card.window - self._card.min_rows:
                self.good_rows = 0
            return Phase.BLIND
        self._blind_rows = 0
        self.good_rows += 1
        return Phase.READY if self.good_rows >= self._card.min_rows else Phase.WARMING

    def _bridge(self, hole: int) -> None:
        """Rows are lacking where the agent itself was down."""
        if 0 < hole <= self._max_gap:
            for _ in range(min(hole // self._period - 1, self.window.depth)):
                self._append(self._pack(*[math.nan] * self._tags), self._tags)
        else:
            self._empty()

    def _select(self, value: float) -> int:
        if not math.isnan(value):
            before, self._selection = self._selection, _rounded(value)
            if not math.isnan(before) and self._selected.get(before) != self._selected.get(
                self._selection
            ):
                self._empty()
                self._changeover_rows = self._card.changeover_rows
        return self._selected.get(self._selection, RECOGNISE)

    def _suppressed(self, rule: Suppress, value: float) -> bool:
        """An unreadable plant state suppresses nothing: better an alarm too many."""
        stopped = not flaw(value) and (
            (rule.below is not None and _rounded(value) < rule.below)
            or (rule.above is not None and _rounded(value) > rule.above)
            or _rounded(value) == rule.equals
        )
        if stopped:
            self.start_settling()
        elif self._settle_rows:
            self._settle_rows -= 1
        return self._settle_rows > 0

    def _empty(self) -> None:
        self.window.clear()
        self.good_rows, self._previous = 0, b""


def _flaw(value: float, usual: TagProfile) -> str | None:
    coded = value < 2 * min(usual.low, 0) and _rounded(value) in limits.MISSING_CODES
    return "out_of_range" if coded else flaw(value)


def _rounded(value: float) -> float:
    """A code reads the same from a float32 history and from a float64 source."""
    return value if value % 1 == 0 else float(f"{value:.6g}")
