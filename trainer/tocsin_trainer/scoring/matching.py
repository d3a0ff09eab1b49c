"""Which alarm belongs to which labelled event."""

import numpy as np
import polars as pl

from tocsin_schemas.card import NORMAL, UNKNOWN
from tocsin_trainer.history.labels import FLAGGED
from tocsin_trainer.replay import Replay
from tocsin_trainer.scoring.records import NOT_JUDGED, Alarm, Chance, FaultEvent, Result, Verdict


def right_name(label: str, shown: str, learned: bool) -> str:
    """Any alarm is right where the label does not say which fault it was."""
    if label in (UNKNOWN, FLAGGED) and shown not in (NORMAL, NOT_JUDGED):
        return shown
    return label if learned else UNKNOWN


class Matcher:
    """Pairs labelled events with alarms. Ask for every event before the alarms."""

    def __init__(self, replay: Replay, rows: pl.DataFrame, early: int, warns: bool) -> None:
        self.replay, self.rows, self.early, self.warns = replay, rows, early, warns
        self.times = replay.table.rows.times
        self.classes = {each.name for each in replay.card.classes}
        self.names = [NOT_JUDGED, NORMAL, UNKNOWN, *sorted(self.classes - {NORMAL})]
        self.shown = rows["shown"].cast(pl.Enum(self.names)).to_physical().to_numpy()
        self.judged, self.alarming = self.shown > 0, self.shown > 1
        self.raised = (rows["alarm_id"].is_first_distinct().to_numpy()) & self.alarming
        self.before_event = np.zeros(len(rows), bool)
        """The rows on which a raised alarm is a hit for a short event."""
        self.credited: dict[int, str] = {}
        self.used_early = False

    def right_name(self, label: str, shown: str) -> str:
        return right_name(label, shown, label in self.classes)

    def event(self, fault: str, rows: slice) -> FaultEvent:
        start, end = self.times[[rows.start, rows.stop - 1]].tolist()
        watched = rows
        if self.warns or start == end:
            watched = self._before(rows.start)
            raises = watched.start + np.flatnonzero(self.raised[watched])
            self.credited |= dict.fromkeys(raises.tolist(), fault)
            # An alarm that has stood for hours has not foreseen this event.
            shown = np.arange(raises[0] if len(raises) else watched.stop, watched.stop)
        else:
            shown = np.arange(rows.start, rows.stop)
        shown = shown[self.alarming[shown]]
        judged = bool(self.judged[watched].any())
        if not len(shown):
            return FaultEvent(fault, start, end, "missed", None, None, None, judged)
        most = self._most_shown(shown)
        right = self.right_name(fault, most)
        rightly = shown[self.shown[shown] == self.names.index(right)]
        delays = [
            (int(self.times[each[0]]) - start) / 1000 if len(each) else None
            for each in (shown, rightly)
        ]
        result: Result = "named" if most == right else "misnamed"
        return FaultEvent(fault, start, end, result, most, delays[0], delays[1], judged)

    def _before(self, onset: int) -> slice:
        """The rows that lead up to an event in its run. A warning must come before its first."""
        starts = self.replay.table.rows.starts
        run = starts[starts.searchsorted(onset, "right") - 1]
        first = int(max(run, self.times.searchsorted(self.times[onset] - self.early)))
        rows = slice(first, onset if self.warns else onset + 1)
        self.before_event[rows] = self.used_early = True
        return rows

    def _most_shown(self, rows: np.ndarray) -> str:
        return self.names[np.bincount(self.shown[rows]).argmax()]

    def alarms(self) -> list[Alarm]:
        table = self.replay.table
        labels = (*table.classes, UNKNOWN, None)
        showing = np.flatnonzero(self.alarming)
        found = []
        for rows in np.split(showing, np.flatnonzero(self.raised[showing]))[1:]:
            first, name = int(rows[0]), self._most_shown(rows)
            alarm_id = self.rows["alarm_id"][first]
            label = self.credited.get(first, labels[table.labels[first]])
            verdict: Verdict = "false"
            if label is None:
                verdict = "unlabelled"
            elif label != NORMAL:
                verdict = "named" if name == self.right_name(label, name) else "misnamed"
            start, end = self.times[rows[[0, -1]]].tolist()
            evidence = self.replay.evidence.get((alarm_id, name), ())
            found.append(Alarm(alarm_id, start, end, name, verdict, label, evidence))
        return found

    def chance(self, warned: int) -> Chance:
        from scipy.stats import binom

        usable = self.judged & (self.replay.table.labels == 0)
        alarms = int(np.count_nonzero(self.raised & (usable | self.before_event)))
        luck = float(self.before_event[usable].mean()) if usable.any() else 0.0
        p_value = float(binom.sf(warned - 1, max(alarms, warned), luck))
        return Chance(self.early / 1000, warned, alarms * luck, p_value, p_value < 0.05)
