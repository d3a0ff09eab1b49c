"""The model files that a gateway keeps, each under its id, and those it has loaded."""

import asyncio
import contextlib
from collections.abc import Collection
from pathlib import Path

from tocsin_agent.core.batch import Batch
from tocsin_agent.files import write_atomically
from tocsin_agent.models.files import model_id, read_model_file
from tocsin_agent.models.heap import give_back_free_memory
from tocsin_agent.models.model import Model
from tocsin_agent.models.trial import try_apart
from tocsin_agent.service.store import FILE, stored_units
from tocsin_schemas.config import Config
from tocsin_schemas.errors import TocsinError


def live_model_path(config: Config, unit: str) -> Path:
    """The file that judges a unit: the config's, until another is deployed."""
    record = stored_units(config.state_dir).get(unit)
    if record and record.models.deployed:
        return Library(config.state_dir).path(record.models.live)
    return config.units[unit].model


class Library:
    """Units that use the same model get the same batch, and so share a session."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "models"
        self._loaded: dict[str, Batch] = {}
        self._models: dict[str, Model] = {}

    def spent(self) -> dict[str, float]:
        """The CPU seconds that each loaded model has taken."""
        return {id: model.spent for id, model in self._models.items()}

    def seconds(self, id: str) -> float:
        """The CPU seconds that a loaded model takes for one window."""
        return self._models[id].seconds

    def path(self, id: str) -> Path:
        return self._folder / f"{id}.onnx"

    async def admit(self, data: bytes, origin: str, *, trial: bool = True) -> Batch:
        """Load a model off the event loop. A new one is tried in a process of its own first."""
        id = await asyncio.to_thread(model_id, data)
        if id not in self._loaded:
            if trial and not self.path(id).exists():
                await try_apart(data, origin)
            model = self._models[id] = await asyncio.to_thread(Model, data, origin)
            self._loaded[id] = Batch(model)
        return self._loaded[id]

    async def store(self, id: str, data: bytes) -> None:
        self._folder.mkdir(exist_ok=True)
        await asyncio.to_thread(write_atomically, self.path(id), data)

    async def open(self, id: str) -> Batch:
        if id in self._loaded:
            return self._loaded[id]
        data = await asyncio.to_thread(read_model_file, self.path(id))
        if model_id(data) != id:
            raise TocsinError(f"{self.path(id)}: the stored model is damaged; deploy it again")
        return await self.admit(data, str(self.path(id)))

    def unload_others(self, running: Collection[str]) -> None:
        for id in self._loaded.keys() - running:
            del self._loaded[id], self._models[id]
        give_back_free_memory()

    def delete_others(self, wanted: Collection[str]) -> None:
        """But while a damaged state file lies there, one of them may be the deployed model."""
        if any(self._folder.parent.glob(f"damaged-*-{FILE}")):
            return
        for path in self._folder.glob("*"):
            if path.suffix in (".onnx", ".part") and path.stem not in wanted:
                with contextlib.suppress(OSError):  # it only takes up room
                    path.unlink()
