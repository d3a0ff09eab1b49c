"""An asyncio server on a thread of its own, so that plain code can start, drive and stop it."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

from tocsin_schemas.errors import TocsinError

LOOPBACK = "127.0.0.1"
T = TypeVar("T")


class Listener(ABC):
    """Port 0 picks a free one, which it keeps across restarts."""

    scheme: str

    def __init__(self, port: int, host: str) -> None:
        self.port, self.host = port, host
        self.running = False

    @abstractmethod
    async def _open(self) -> int:
        """Start to listen, and return the port."""

    @abstractmethod
    async def _close(self) -> None: ...

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self.port = self._call(self._open())
        except OSError as error:
            self._end_thread()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise TocsinError(f"{self.url}: {cause}; choose another port or host") from None
        self.running = True

    def stop(self) -> None:
        if self.running:
            self.running = False
            self._loop.set_exception_handler(lambda *_: None)  # tasks cut short complain
            self._call(self._close())
            self._end_thread()

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _end_thread(self) -> None:
        self._call(_cancel_others())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


async def _cancel_others() -> None:
    while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.1)
