"""The service's life, from the first config to a clean stop."""

import asyncio
import contextlib
import fcntl
import gc
import logging
import signal
from collections.abc import Iterator
from pathlib import Path

from tocsin_agent.control import SOCKET
from tocsin_agent.models.heap import tune_heap
from tocsin_agent.service.changes import Changes
from tocsin_agent.service.control_socket import serve_commands
from tocsin_agent.service.gateway import Gateway
from tocsin_agent.service.inbox import watch_inboxes
from tocsin_agent.service.operations import Operations
from tocsin_agent.service.setup import Setup
from tocsin_agent.service.systemd import notify, start_logging, watchdog_seconds
from tocsin_schemas.config import Config
from tocsin_schemas.errors import TocsinError

log = logging.getLogger(__name__)

_TICK = 0.25


def run_service(path: Path, config: Config) -> None:
    start_logging()
    tune_heap()
    with _sole_use(config.state_dir):
        asyncio.run(_serve(path, config))


@contextlib.contextmanager
def _sole_use(state_dir: Path) -> Iterator[None]:
    state_dir.mkdir(0o700, parents=True, exist_ok=True)
    with (state_dir / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TocsinError(f"{state_dir}: another agent is using this state directory") from None
        yield


async def _serve(path: Path, config: Config) -> None:
    loop, gateway = asyncio.get_running_loop(), Gateway(config)
    changes, hangup = Changes(gateway), asyncio.Event()
    setup = Setup(path, gateway, changes)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, gateway.end)
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(gateway.close)
        stack.push_async_callback(setup.stop)
        if config.page:
            from tocsin_agent.page.server import serve_page

            await stack.enter_async_context(serve_page(config.page, gateway))
        await setup.apply(config)
        server = await serve_commands(
            config.state_dir, Operations(gateway, changes, setup).commands
        )
        stack.callback((config.state_dir / SOCKET).unlink, missing_ok=True)
        stack.callback(server.close)
        chores = _tick(gateway, changes), watch_inboxes(gateway, changes), _reload(setup, hangup)
        tasks = [asyncio.create_task(chore) for chore in chores]
        for task in tasks:
            stack.callback(task.cancel)
        gc.freeze()  # what is loaded by now stays, and need not be searched for cycles again
        gc.set_threshold(20_000)  # a batch of samples alone would set off several searches
        log.info("%s is running: %d units", config.name, len(gateway.units))
        notify("READY=1")
        done, _ = await asyncio.wait([gateway.ended, *tasks], return_when=asyncio.FIRST_COMPLETED)
        notify("STOPPING=1")
        done.pop().result()
    log.info("%s has stopped", config.name)


async def _tick(gateway: Gateway, changes: Changes) -> None:
    """Rows are judged on this loop and in this tick, so a model that hangs starves the watchdog."""
    loop, interval, fed = asyncio.get_running_loop(), watchdog_seconds(), 0.0
    while True:
        gateway.tick()
        changes.tidy()
        if loop.time() - fed >= interval:
            fed = loop.time()
            notify("WATCHDOG=1")
        await asyncio.sleep(_TICK)


async def _reload(setup: Setup, hangup: asyncio.Event) -> None:
    while await hangup.wait():
        hangup.clear()
        notify("RELOADING=1")
        with contextlib.suppress(TocsinError):  # it is in the log
            await setup.reload()
        notify("READY=1")
