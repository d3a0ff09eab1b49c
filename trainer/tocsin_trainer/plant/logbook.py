"""The simulated circuit's labelled history, as its historian would export it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tocsin_schemas.card import NORMAL
from tocsin_schemas.errors import TocsinError
from tocsin_trainer.history.write import moments
from tocsin_trainer.plant.grinding import CONDITIONS, FAULTS, STEP, TAGS, Circuit

START = 1_735_689_600_000  # 2025-01-01
SEVERITY = (0.2, 1.0)
FAULT_HOURS, SETTLING_HOURS, CALM_HOURS = 1, 2, 1
_YEAR_3000 = 32_503_680_000_000
_MOST_STEPS = 5_000_000  # a year and a half, at the usual period


class Logbook:
    """Runs a circuit on one unbroken clock. Each method returns its rows: time, tags, label."""

    def __init__(self, circuit: Circuit, start: int = START) -> None:
        self.circuit = circuit
        self._period = round(circuit.period * 1000)
        self._next = -(-start // self._period) * self._period

    def normal(self, hours: float) -> pl.DataFrame:
        return self._record(hours, NORMAL)

    def fault(self, name: str, severity: float, hours: float = FAULT_HOURS) -> pl.DataFrame:
        return self._record(hours, name, name, severity)

    def settle(self) -> pl.DataFrame:
        """After a repair or a change of ore the plant is neither faulty nor normal: no label."""
        return self._record(SETTLING_HOURS, None)

    def episode(self, name: str, severity: float) -> pl.DataFrame:
        return pl.concat([self.fault(name, severity), self.settle(), self.normal(CALM_HOURS)])

    def _record(
        self, hours: float, label: str | None, fault: str | None = None, severity: float = 1
    ) -> pl.DataFrame:
        rows = max(round(hours * 3_600_000 / self._period), 1)
        times = self._next + self._period * np.arange(rows)
        self._next += self._period * rows
        return pl.DataFrame(self.circuit.run(rows, fault, severity), TAGS, orient="row").select(
            moments("time", times),
            pl.all(),
            label=pl.lit(label, pl.String),
        )


def simulate(
    conditions: Sequence[str] = ("soft_ore",),
    *,
    hours: float = 72,
    faults: Sequence[str] = tuple(FAULTS),
    repeats: int = 3,
    severity: tuple[float, float] = SEVERITY,
    seed: int = 0,
    period: float = 30,
    start: int = START,
) -> pl.DataFrame:
    """In each condition in turn: `hours` of normal, then each fault `repeats` times."""
    for kind, names, known in (("condition", conditions, CONDITIONS), ("fault", faults, FAULTS)):
        for name in names:
            if name not in known:
                raise TocsinError(f"there is no {kind} {name!r}: choose from {', '.join(known)}")
    episodes = repeats * len(faults) * (FAULT_HOURS + SETTLING_HOURS + CALM_HOURS)
    if not (hours + episodes) * len(conditions) * 3600 / min(period, STEP) <= _MOST_STEPS:
        raise TocsinError("that is too long to simulate: ask for fewer hours or repeats")
    if not 0 <= severity[0] <= severity[1] <= 1:
        raise TocsinError("a severity lies between 0 and 1")
    if not 0 < start < _YEAR_3000:
        raise TocsinError("the start must lie between the years 1970 and 3000")
    if period > FAULT_HOURS * 3600:
        raise TocsinError("a fault would fall between two rows: ask for a period of 1h or less")

    book = Logbook(Circuit(conditions[0], seed, period), start)
    random = np.random.default_rng([seed, 1])
    parts = []
    for condition in conditions:
        if condition != book.circuit.condition:
            book.circuit.condition = condition
            parts.append(book.settle())
        parts.append(book.normal(hours))
        for _ in range(repeats):
            parts += [book.episode(fault, random.uniform(*severity)) for fault in faults]
    return pl.concat(parts)
