import asyncio
import time

PATIENCE = 60


def wait_for(condition, what="the condition"):
    """Return the condition's first true result."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


async def until(condition):
    """`wait_for`, inside an event loop."""
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result
