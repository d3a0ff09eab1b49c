"""When an alarm rises, changes its name and clears.

Each judged row is abnormal (with the name of a fault), calm, or in the dead band between.

    alarm   rows in a row                                  then
    off     abnormal, for the name's on_delay              on
    on      abnormal under another name, its rename_delay  on, same id, the other name
    on      calm, for the name's off_delay                 off
    any     a row that is not judged                       no change; the counts start again

A row that only repeats the one before may be all that a dying source leaves, so it does not end an
alarm, and starts one only after a minute. An alarm that follows another within a minute stays on
for a minute, so that a unit never raises three in one.
"""

from msgspec import Struct

from tocsin_schemas.card import Delays

CHATTER = STEADY = 60_000


class Alarm(Struct):
    fault: str = ""
    """Empty while the alarm is off."""
    count: int = 0
    raised_at: int = 0
    held_until: int = 0
    abnormal_rows: int = 0
    abnormal_since: int | None = None
    calm_rows: int = 0
    rival: str = ""
    rival_rows: int = 0

    def abnormal(self, time: int, fault: str, delays: Delays, fresh: bool) -> None:
        """`delays` are those of `fault`."""
        self.calm_rows = 0
        if self.abnormal_since is None:
            self.abnormal_since = time
        steady = abs(time - self.abnormal_since) >= STEADY
        self.abnormal_rows += fresh or steady or self.abnormal_rows > 0
        self.rival_rows = self.rival_rows + 1 if fault == self.rival else 1
        self.rival = fault
        if self.fault:
            if self.rival_rows >= delays.rename_delay:
                self.fault = fault
        elif self.abnormal_rows >= delays.on_delay:
            chatters = self.count and 0 <= time - self.raised_at <= CHATTER
            self.held_until = time + CHATTER if chatters else 0
            self.fault, self.raised_at = fault, time
            self.count += 1

    def calm(self, time: int, delays: Delays, fresh: bool) -> None:
        """`delays` are those of the alarm's own name."""
        self.abnormal_rows = self.rival_rows = 0
        self.abnormal_since = None
        self.calm_rows += 1
        held = self.raised_at <= time < self.held_until
        if self.calm_rows >= delays.off_delay and fresh and not held:
            self.fault = ""

    def interrupt(self) -> None:
        """A row was in the dead band, or could not be judged."""
        self.abnormal_rows = self.calm_rows = self.rival_rows = 0
        self.abnormal_since = None

    def end(self) -> None:
        self.interrupt()
        self.fault = ""
