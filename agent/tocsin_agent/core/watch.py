"""One model watching one unit: reads the model's outputs, row by row, into the alarm."""

import math

import numpy as np
from msgspec.structs import replace

from tocsin_agent.core.annunciator import Annunciator, Memory
from tocsin_agent.core.framer import Frame, Framer, Phase
from tocsin_agent.core.inference import RECOGNISE, Judge, Outputs
from tocsin_schemas.card import UNKNOWN, UNKNOWN_CODE, FaultClass
from tocsin_schemas.config import Rules
from tocsin_schemas.messages import Evidence, UnitState

TOP_TAGS = 3
_EARNED, _LOUD, _UNLIKELY = 0.3, 1.5, 0.2
_SIGHTS: dict[Phase, UnitState] = {
    Phase.WARMING: "warming",
    Phase.READY: "no_data",
    Phase.STALL: "warming",
    Phase.BLIND: "no_data",
    Phase.GAP: "no_data",
    Phase.SUPPRESSED: "suppressed",
}


class Watch:
    def __init__(self, unit: str, model: Judge, rules: Rules, time: int = 0) -> None:
        self.model, self.card = model, model.card
        self.framer = Framer(self.card, rules.suppress)
        self.annunciator = Annunciator(unit, model.id, rules, Memory(), time)
        self.abnormality = math.nan
        self.run_ended = False
        unknown = self.card.unknown
        classes = [
            FaultClass(
                name=UNKNOWN,
                code=UNKNOWN_CODE,
                on_delay=unknown.on_delay,
                off_delay=unknown.off_delay,
                rename_delay=unknown.rename_delay,
            ),
            *self.card.classes[1:],
        ]
        self._classes = [_with_rules(each, rules) for each in classes]
        self._named = {each.name: each for each in self._classes}
        self._soonest_on = min(each.on_delay for each in self._classes)
        self._soonest_rename = min(each.rename_delay for each in self._classes)
        self._conditions = {each.name: index for index, each in enumerate(self.card.conditions)}

    def on_edge(self) -> bool:
        """Whether the very next row could raise, rename or clear the alarm."""
        alarm = self.annunciator.memory.alarm
        if not alarm.fault:
            return alarm.abnormal_rows + 1 >= self._soonest_on
        rival_rows = alarm.rival_rows if alarm.rival != alarm.fault else 0
        off_delay = self._named.get(alarm.fault, self._classes[0]).off_delay
        ending = self.run_ended or alarm.calm_rows + 1 >= off_delay
        return ending or rival_rows + 1 >= self._soonest_rename

    def held_condition(self, frame: Frame, outputs: Outputs, index: int) -> int | None:
        """The condition to ask again with, where a fault has fooled the model's recognition."""
        memory = self.annunciator.memory
        if not memory.alarm.fault or frame.condition != RECOGNISE:
            return None
        held = self._conditions.get(memory.condition)
        calm = outputs.abnormality[index] <= self.card.thresholds.clear
        return None if calm or held == outputs.recognised[index] else held

    def judge(self, frame: Frame, outputs: Outputs, index: int) -> None:
        annunciator, thresholds, time = self.annunciator, self.card.thresholds, frame.time
        memory = annunciator.memory
        alarm = memory.alarm
        self.abnormality = abnormality = outputs.abnormality.item(index)
        if math.isnan(abnormality):
            return self.skip(frame)
        if self.run_ended:
            self.run_ended = False
            alarm.end()
            annunciator.update(time, "normal", "its run ended")
        if not alarm.fault or frame.condition != RECOGNISE:
            judged_by = frame.condition
            if judged_by == RECOGNISE:
                judged_by = outputs.recognised.item(index)
            memory.condition = self.card.conditions[judged_by % len(self._conditions)].name
        if abnormality > thresholds.abnormality:
            self._abnormal(frame, outputs, index)
        elif alarm.fault and any(each.tag in frame.flaws for each in memory.evidence):
            # The model is calmer only because it can no longer see what alarmed it.
            return self.skip(frame)
        elif abnormality <= thresholds.clear:
            alarm.calm(time, self._named.get(alarm.fault, self._classes[0]), frame.fresh)
        else:
            alarm.interrupt()
        return annunciator.update(time, "normal")

    def skip(self, frame: Frame) -> None:
        """Take a row that cannot be judged."""
        if frame.phase is Phase.SHED:
            return
        alarm = self.annunciator.memory.alarm
        self.abnormality = math.nan
        self.run_ended |= frame.phase is Phase.GAP
        if frame.phase is Phase.SUPPRESSED:
            alarm.end()
        else:
            alarm.interrupt()
        self.annunciator.update(frame.time, _SIGHTS[frame.phase], "suppressed")

    def resume(self, memory: Memory) -> None:
        """Carry on from before a restart. A plant that was stopped gets time to settle."""
        self.annunciator.memory = memory
        if memory.suppressed:
            self.framer.start_settling()

    def take_over(self, other: "Watch") -> None:
        """Carry on another watch's alarm, shelves and state under this model and these rules."""
        other.annunciator.model = self.model.id
        other.annunciator.rules = self.annunciator.rules
        self.annunciator, self.run_ended = other.annunciator, other.run_ended

    def _abnormal(self, frame: Frame, outputs: Outputs, index: int) -> None:
        memory = self.annunciator.memory
        probabilities = outputs.probabilities[index].tolist()
        likeliest = max(probabilities[1:], default=0.0)
        thresholds, before = self.card.thresholds, memory.alarm.fault
        earned = before != UNKNOWN and before in self._named and memory.confidence >= _EARNED
        if earned and likeliest < probabilities[0]:
            # A fault that is fading looks most like normal, and its next best name is chance.
            memory.alarm.abnormal(frame.time, before, self._named[before], frame.fresh)
            return
        # A faint fault may well look like normal. A loud one that does is like no known fault.
        loud = self.abnormality > _LOUD * thresholds.abnormality
        unlike = loud and likeliest < _UNLIKELY * probabilities[0]
        if likeliest > 0 and not unlike and outputs.novelty[index] <= thresholds.novelty:
            fault = self._classes[probabilities.index(likeliest, 1)]
            confidence = likeliest
        else:
            fault = self._classes[0]
            confidence = 1 - probabilities[0] if probabilities[1:] else 1.0
        memory.alarm.abnormal(frame.time, fault.name, fault, frame.fresh)
        if memory.alarm.fault == fault.name:
            memory.code, memory.confidence = fault.code, _short(confidence, 3) or 0.0
            # While a tag behind the alarm is unreadable, it must stay on the list.
            if before != fault.name or not any(e.tag in frame.flaws for e in memory.evidence):
                memory.evidence = self._evidence(frame, outputs, index)

    def _evidence(self, frame: Frame, outputs: Outputs, index: int) -> tuple[Evidence, ...]:
        shares, expected = outputs.contribution[index], outputs.expected[index]
        values = np.frombuffer(frame.values, "<f4")
        ranked = (-shares).argsort(kind="stable")[: TOP_TAGS + len(frame.flaws)].tolist()
        seen = [column for column in ranked if self.card.tags[column] not in frame.flaws]
        return tuple(
            Evidence(
                self.card.tags[column],
                _short(values.item(column), 7),
                _short(expected.item(column), 7),
                _short(shares.item(column), 3) or 0.0,
            )
            for column in seen[:TOP_TAGS]
            if column == seen[0] or shares[column] >= shares[seen[0]] / 20
        )


def _with_rules(fault: FaultClass, rules: Rules) -> FaultClass:
    if (rule := rules.faults.get(fault.name)) is None:
        return fault
    on_delay, off_delay = rule.on_delay or fault.on_delay, rule.off_delay or fault.off_delay
    return replace(fault, on_delay=on_delay, off_delay=off_delay)


def _short(value: float, digits: int) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None
