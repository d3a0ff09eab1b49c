"""A model's first run, in a process whose crash, hang or greed costs the agent nothing."""

import asyncio
import contextlib
import resource
import sys
from pathlib import Path

from tocsin_agent.models.model import Model
from tocsin_schemas.errors import TocsinError

_CPU_SECONDS, _WALL_SECONDS, _MEMORY = 15, 120, 1 << 30
_REFUSED = 3


async def try_apart(data: bytes, origin: str) -> None:
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, stderr=nowhere
    )
    try:
        reason, _ = await asyncio.wait_for(process.communicate(data), _WALL_SECONDS)
    except TimeoutError:
        reason = b""
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode == _REFUSED:
        raise TocsinError(origin + reason.decode())
    if process.returncode:
        raise TocsinError(f"{origin}: its trial run crashed, or was too slow or too large to end")


def _main() -> None:
    for limit, most in ((resource.RLIMIT_CPU, _CPU_SECONDS), (resource.RLIMIT_DATA, _MEMORY)):
        with contextlib.suppress(ValueError):  # the limit in force is lower already
            resource.setrlimit(limit, (most, most))
    with contextlib.suppress(OSError):  # at the service's memory cap, the kernel ends this first
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        Model(sys.stdin.buffer.read(), "")
    except TocsinError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main()
