"""The model files that a gateway keeps, each under its id, and those it has loaded."""

import asyncio
import contextlib
import gc
from collections.abc import Collection
from pathlib import Path

from tocsin_agent.core.batch import Batch
from tocsin_agent.files import write_atomically
from tocsin_agent.models.files import model_id, read_model_file
from tocsin_agent.models.heap import give_back_free_memory
from tocsin_agent.models.model import Model
from tocsin_agent.models.trial import try_apart
from tocsin_schemas.errors import TocsinError


class DamagedModel(TocsinError):
    """A stored file is no longer the one that its name stands for, and never will be."""


class Library:
    """Units that use the same model get the same batch, and so share a session."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "models"
        self._loaded: dict[str, Batch] = {}

    def spent(self) -> dict[str, float]:
        """The CPU seconds that each loaded model has taken."""
        return {id: batch.model.spent for id, batch in self._loaded.items()}

    def path(self, id: str) -> Path:
        return self._folder / f"{id}.onnx"

    async def admit(self, data: bytes, origin: str, *, trial: bool = True) -> Batch:
        """Load a model off the event loop. A new one is tried in a process of its own first."""
        id = await asyncio.to_thread(model_id, data)
        if id not in self._loaded:
            if trial and not self.path(id).exists():
                await try_apart(data, origin)
            self._loaded[id] = Batch(await asyncio.to_thread(Model, data, origin))
        return self._loaded[id]

    async def store(self, id: str, data: bytes) -> None:
        self._folder.mkdir(exist_ok=True)
        await asyncio.to_thread(write_atomically, self.path(id), data)

    async def open(self, id: str) -> Batch:
        if id in self._loaded:
            return self._loaded[id]
        data = await asyncio.to_thread(read_model_file, self.path(id))
        if model_id(data) != id:
            raise DamagedModel(f"{self.path(id)}: the stored model is damaged; deploy it again")
        return await self.admit(data, str(self.path(id)))

    def unload_others(self, running: Collection[str]) -> None:
        for id in self._loaded.keys() - running:
            del self._loaded[id]
        gc.collect()  # a change leaves cycles, and the service seldom searches for them
        give_back_free_memory()

    def delete_others(self, wanted: Collection[str]) -> None:
        for path in self._folder.glob("*"):
            if path.suffix in (".onnx", ".part") and path.stem not in wanted:
                with contextlib.suppress(OSError):  # it only takes up room
                    path.unlink()
