"""A closed grinding circuit as a mass balance of water, coarse ore and fine ore.

                          water
                           ▼
    ore, water ─► mill ─► sump ─► pump ─► hydrocyclone ─► overflow (product)
                   ▲                           │
                   └────── returning sand ─────┘

Hold-ups are in m³ and flows in m³/h. The constants put `soft_ore` inside the normal ranges of the
plant in docs/simulator.md, which also gives the equations.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Instrument(NamedTuple):
    meaning: str
    unit: str
    noise: float
    decimals: int


INSTRUMENTS = {
    "ZJB2DL": Instrument("pump speed", "rpm", 1.5, 1),
    "FIT2003": Instrument("cyclone feed flow", "m³/h", 8.0, 1),
    "DIT2001": Instrument("cyclone feed density", "% solids", 0.3, 2),
    "PIT2001": Instrument("cyclone pressure", "MPa", 0.0015, 4),
    "FIT2005": Instrument("overflow flow", "m³/h", 10.0, 1),
    "DIT2002": Instrument("overflow density", "% solids", 0.9, 2),
    "LIT2004": Instrument("sump inlet level", "m", 0.005, 3),
    "LIT2005": Instrument("sump level", "m", 0.025, 3),
    "FIT2004": Instrument("sump water flow", "m³/h", 0.2, 2),
    "AT2001": Instrument("product fineness", "% under 74 µm", 0.03, 2),
    "RS": Instrument("returning sand", "m³/h", 1.2, 1),
}
TAGS = tuple(INSTRUMENTS)


class Condition(NamedTuple):
    """An ore, and the set points that operators choose for it."""

    ore: float
    """t/h"""
    hardness: float
    mill_water: float
    """m³ for each tonne of ore"""
    sump_water: float
    level: float
    fineness: float


CONDITIONS = {
    "soft_ore": Condition(158, 1.0, 1.26, 94.45, 1.22, 89.93),
    "hard_ore": Condition(138, 1.3, 1.35, 110.0, 1.45, 87.4),
    "high_tonnage": Condition(182, 0.95, 1.15, 102.0, 1.05, 89.3),
}

FAULTS = {
    "cyclone_blockage": 0.12,  # share of the overflow outlet's bore that is lost
    "excess_water": 0.45,  # unmetered water, as a share of the mill's
    "ore_overload": 0.18,  # ore above its set point
    "water_valve": 0.40,  # how far the sump water valve shuts, whatever it is told
    "analyser_drift": 2.5,  # points of fineness that the analyser reads low
}
"""Each fault's size at severity 1."""

_ORE_DENSITY = 2.8
_FINES_IN_ORE = 0.08
_BREAKAGE = 3.68  # share of the mill's coarse ore that is ground each hour
_SUMP_AREA = 14.0
_FLOW, _SOLIDS, _SPEED = 640.0, 0.33, 271.0  # the cyclone's and the pump's design point
STEP = 10.0  # seconds: an eighth of the sump's residence time, the shortest in the circuit
_ANALYSER_CYCLE = 120.0
_ONSET = 180.0
_SETTLING = 4 * 3600.0
# Unmeasured disturbances: relative standard deviation, and seconds of memory.
_WANDER = np.array([(0.002, 600), (0.002, 5400), (0.012, 1200), (0.04, 2400), (0.002, 120)])


def _percent_solids(solids: float, water: float) -> float:
    return 100 * solids * _ORE_DENSITY / (solids * _ORE_DENSITY + water)


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


class Circuit:
    """Starts settled. Set `condition` at any time, and the plant moves there as a plant would."""

    def __init__(self, condition: str = "soft_ore", seed: int = 0, period: float = 30.0) -> None:
        self.condition = condition
        self._random = np.random.default_rng(seed)
        self._mill = [28.5, 12.6, 6.8]  # water, coarse, fines
        self._sump = [11.4, 3.7, 2.0]
        self._speed = _SPEED  # the level controller's integral
        self._valve = self._water = CONDITIONS[condition].sump_water
        self._analysed, self._analysed_age = CONDITIONS[condition].fineness, 0.0
        self._wander = np.zeros(len(_WANDER))
        self._faults = [0.0] * len(FAULTS)
        self.period = STEP
        self.run(round(_SETTLING / STEP))
        self.period = period

    def run(self, rows: int, fault: str | None = None, severity: float = 1) -> NDArray[np.float64]:
        """The next readings, `[rows, TAGS]`. A fault comes and goes over a few minutes."""
        sizes = dict.fromkeys(FAULTS, 0.0) | ({fault: FAULTS[fault] * severity} if fault else {})
        steps = math.ceil(self.period / STEP)
        seconds = self.period / steps
        kept = np.exp(-seconds / _WANDER[:, 1])
        kick = _WANDER[:, 0] * np.sqrt(1 - kept**2)
        noise = np.array([instrument.noise for instrument in INSTRUMENTS.values()])
        readings = np.empty((rows, len(TAGS)))
        for row in readings:
            for _ in range(steps):
                self._faults = [
                    size + (target - size) * seconds / _ONSET
                    for size, target in zip(self._faults, sizes.values(), strict=True)
                ]
                draws = self._random.standard_normal(len(kick) + len(TAGS))
                self._wander = self._wander * kept + kick * draws[: len(kick)]
                errors = noise * draws[len(kick) :]
                read = self._step(seconds, (1 + self._wander).tolist(), errors.tolist())
            row[:] = read
        for column, instrument in zip(readings.T, INSTRUMENTS.values(), strict=True):
            column.round(instrument.decimals, out=column)
        return readings

    def _step(self, seconds: float, wander: list[float], errors: list[float]) -> list[float]:
        """Advance by Euler's rule. The controllers see the instruments' errors too."""
        aim, hours = CONDITIONS[self.condition], seconds / 3600
        blockage, excess, overload, shut, drift = self._faults
        ore_rate, hardness, mill_supply, pump_health, sump_supply = wander
        error = dict(zip(TAGS, errors, strict=True))

        # The pump holds the sump's level, against the cyclone and a static lift.
        water, coarse, fines = self._sump
        volume = water + coarse + fines
        level, solids = volume / _SUMP_AREA, (coarse + fines) / volume
        high = level + error["LIT2005"] / 4 - aim.level  # the controller filters its input
        self._speed = _clip(self._speed + 0.25 * high * seconds, 150, 420)
        speed = _clip(self._speed + 90 * high, 150, 420)
        bore = 1 - blockage
        resistance = ((0.3 + bore**2) / 1.3) ** -0.87
        head = 1.3 * pump_health * (speed / _SPEED) ** 2 - 0.3
        flow = _FLOW * math.sqrt(max(head, 0.01) / resistance)
        pressure = 0.0595 * resistance * (flow / _FLOW) ** 2 * (1 + 1.8 * solids) / 1.594
        feed = [flow * part / volume for part in self._sump]

        # The cyclone sorts out most coarse ore, and splits the rest as it splits the water.
        split = 0.8286 * bore**-3.3 * (flow / _FLOW) ** -0.9
        sand = flow * split / (1 + split)
        missed = 0.0607 * bore * solids / _SOLIDS * (flow / _FLOW) ** -0.2
        sorted_out = (1 - missed) * feed[1]
        carried = 1 - _clip((sand - sorted_out) / (flow - sorted_out), 0.05, 0.95)
        over = [carried * feed[0], carried * missed * feed[1], carried * feed[2]]

        self._analysed_age += seconds
        if self._analysed_age >= _ANALYSER_CYCLE:
            self._analysed_age -= _ANALYSER_CYCLE
            self._analysed = 100 * over[2] / (over[1] + over[2]) - drift + error["AT2001"]

        # A coarse product asks for more sump water, and a flow loop delivers it.
        wanted = aim.sump_water + _clip(2 * (aim.fineness - self._analysed), -5, 5)
        self._valve += (wanted - self._water - error["FIT2004"]) * seconds / 40
        self._valve = _clip(self._valve, 0, 1.08 * aim.sump_water)
        self._water = self._valve * sump_supply * (1 - shut)

        ore = aim.ore * ore_rate * (1 + overload) / _ORE_DENSITY
        mill_water = aim.ore * aim.mill_water * (mill_supply + excess)
        ground = self._mill[1] * _BREAKAGE / (aim.hardness * hardness)
        filling = sum(self._mill)
        discharge = 28 * max(filling - 30.5, 0)  # over the mill's lip
        out = [discharge * part / filling for part in self._mill]
        fresh = mill_water, ore * (1 - _FINES_IN_ORE) - ground, ore * _FINES_IN_ORE + ground
        added = self._water, 0, 0
        self._mill = [
            self._mill[i] + (fresh[i] + feed[i] - over[i] - out[i]) * hours for i in range(3)
        ]
        self._sump = [self._sump[i] + (out[i] + added[i] - feed[i]) * hours for i in range(3)]

        error["AT2001"] = 0  # it holds its last result, error included
        true = (
            speed,
            flow,
            _percent_solids(coarse + fines, water),
            pressure,
            sum(over),
            _percent_solids(over[1] + over[2], over[0]),
            3.9 + 0.28 * ((discharge + self._water) / _FLOW) ** (2 / 3),  # head over a weir
            level,
            self._water,
            self._analysed,
            flow - sum(over),
        )
        return [value + each for value, each in zip(true, error.values(), strict=True)]
