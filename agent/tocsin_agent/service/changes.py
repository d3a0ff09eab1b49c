"""Changing a unit's model while it runs. Each step is stored together with its event."""

import asyncio

from msgspec.structs import replace

from tocsin_agent.core.batch import Batch
from tocsin_agent.core.lane import Lane
from tocsin_agent.core.unit import Unit
from tocsin_agent.models.library import DamagedModel
from tocsin_agent.service.gateway import Gateway
from tocsin_agent.service.store import Slots
from tocsin_schemas.errors import TocsinError
from tocsin_schemas.messages import EventKind

HISTORY = 5
"""How many models back `rollback` can go."""


class Changes:
    """Each public method returns a line for the person who asked."""

    def __init__(self, gateway: Gateway) -> None:
        self.lock = asyncio.Lock()
        self._gateway, self._library = gateway, gateway.library
        self._untidy = True
        gateway.follow_incoming = self._follow

    async def deploy(self, name: str, data: bytes, origin: str, shadow: bool, by: str) -> str:
        async with self.lock:
            unit = self.unit(name)
            try:
                batch = await self._library.admit(data, origin)
                self._check(name, batch, origin)
                await self._library.store(batch.model.id, data)
            except (TocsinError, OSError) as error:
                raise self.refuse(name, error, by) from None
            lane = unit.prime(self._gateway.lane(name, batch))
            if shadow:
                unit.set_shadow(lane)
                self._save(name, shadow=lane.model.id)
                return self._tell(name, "shadow_started", f"{lane.model.id} ({origin}), by {by}")
            return self.bring_in(name, lane, f"{origin} deployed by {by}")

    async def promote(self, name: str, by: str) -> str:
        async with self.lock:
            unit = self.unit(name)
            if (lane := unit.shadow) is None:
                raise TocsinError(f"{name} has no shadow model: start one with `deploy --shadow`")
            if lane.model.id == unit.live.model.id:
                return self._stop_shadow(name, by)
            unit.set_shadow(None)
            self._save(name, shadow="")
            return self.bring_in(name, lane, f"promoted by {by}")

    async def rollback(self, name: str, shadow: bool, by: str) -> str:
        async with self.lock:
            unit, previous = self.unit(name), self._slots(name).previous
            if shadow:
                return self._stop_shadow(name, by)
            if unit.incoming:
                return self._give_up(name, f"was withdrawn by {by}")
            if not previous:
                raise TocsinError(f"{name} has no earlier model to go back to")
            try:
                batch = await self._library.open(previous[0])
            except DamagedModel as error:
                self._save(name, previous=previous[1:])
                raise self.refuse(name, f"{error}; it has left the history", by) from None
            lane = self._gateway.lane(name, batch)
            return self.bring_in(name, unit.prime(lane), f"rolled back by {by}", previous[1:])

    def bring_in(
        self,
        name: str,
        lane: Lane,
        why: str,
        previous: tuple[str, ...] | None = None,
        deployed: bool = True,
    ) -> str:
        """Switch to a lane now, or as soon as it has the rows that it needs."""
        unit, slots = self.unit(name), self._slots(name)
        if unit.incoming:
            self._give_up(name, f"gave way to {lane.model.id}")
        if lane.model.id == slots.live:
            self._untidy = True
            return f"{name}: {slots.live} is already the live model"
        if previous is None:
            previous = (slots.live, *slots.previous)[:HISTORY]
        self._save(name, incoming=lane.model.id, previous_after=previous, deployed_after=deployed)
        unit.set_incoming(lane)
        if unit.incoming_is_ready():
            return self._switch(name, lane, why)
        detail = f"{lane.model.id} ({why}) takes over from {slots.live} once it has its rows"
        return self._tell(name, "model_pending", detail)

    def follow_config(self, name: str, batch: Batch) -> None:
        """Head for the model that the config names, unless another has been deployed."""
        unit, slots = self.unit(name), self._slots(name)
        if slots.deployed or (unit.incoming and slots.deployed_after):
            return
        if (unit.incoming or unit.live).batch is not batch:
            lane = unit.prime(self._gateway.lane(name, batch))
            self.bring_in(name, lane, "the config's model changed", deployed=False)

    def refuse(self, name: str, error: Exception | str, by: str) -> TocsinError:
        self._tell(name, "model_refused", f"{error} (offered by {by})")
        return TocsinError(f"{error}; {name} keeps its model")

    def unit(self, name: str) -> Unit:
        gateway = self._gateway
        if name in gateway.broken:
            raise TocsinError(f"{name} is not running: {gateway.broken[name]}; mend it and reload")
        if name not in gateway.units:
            raise TocsinError(f"there is no unit {name!r}: there are {', '.join(gateway.units)}")
        return gateway.units[name]

    def tidy(self, force: bool = False) -> None:
        """Let go of the models that nothing uses, unless one is on its way in."""
        self._untidy |= force
        if self._untidy and not self.lock.locked():
            self._untidy = False
            units, store = self._gateway.units.values(), self._gateway.store
            self._library.unload_others({lane.model.id for unit in units for lane in unit.lanes})
            if store.knows_every_model():
                wanted = (record.models.ids() for record in store.units.values())
                self._library.delete_others(set().union(*wanted))

    def _check(self, name: str, batch: Batch, origin: str) -> None:
        card, live = batch.model.card, self.unit(name).live
        try:
            self._gateway.lane(name, batch)
        except TocsinError as error:
            raise TocsinError(f"{origin}: {error}") from None
        if not set(card.tags) & {*live.places, *self._gateway.config.units[name].tags}:
            tags = ", ".join(card.tags[:5])
            raise TocsinError(f"{origin}: none of its tags ({tags}) is one that {name} has")
        if batch.model.seconds > card.period / 2:
            raise TocsinError(f"{origin}: it is too slow for its period of {card.period:g} s")

    def _follow(self, name: str) -> None:
        unit = self.unit(name)
        if unit.incoming and unit.incoming_is_ready():
            self._switch(name, unit.incoming, "it now has its rows")
        elif unit.incoming and unit.incoming_is_overdue():
            lacking = ", ".join(unit.incoming.flaws) or "rows at its period"
            self._give_up(name, f"never got {lacking}")

    def _switch(self, name: str, lane: Lane, why: str) -> str:
        unit, slots = self.unit(name), self._slots(name)
        unit.set_incoming(None)
        unit.switch(lane)
        self._save(name, previous=slots.previous_after, deployed=slots.deployed_after)
        self._save(name, live=lane.model.id, incoming="")
        return self._tell(name, "model_changed", f"from {slots.live} to {lane.model.id}: {why}")

    def _give_up(self, name: str, why: str) -> str:
        model = self._slots(name).incoming
        self.unit(name).set_incoming(None)
        self._save(name, incoming="")
        return self._tell(name, "model_refused", f"{model} {why}")

    def _stop_shadow(self, name: str, by: str) -> str:
        if not (model := self._slots(name).shadow):
            raise TocsinError(f"{name} has no shadow model")
        self.unit(name).set_shadow(None)
        self._save(name, shadow="")
        return self._tell(name, "shadow_stopped", f"{model}, by {by}")

    def _slots(self, name: str) -> Slots:
        return self._gateway.store.units[name].models

    def _save(self, name: str, **slots: object) -> None:
        self._gateway.store.units[name].models = replace(self._slots(name), **slots)

    def _tell(self, name: str, kind: EventKind, detail: str) -> str:
        unit = self.unit(name)
        unit.annunciator.emit(kind, unit.annunciator.time, detail)
        self._gateway.rebind()
        self._gateway.announce({name: unit})
        self._untidy = True
        return f"{name}: {kind.replace('_', ' ')}: {detail}"
