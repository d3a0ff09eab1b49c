"""How commands reach the running service: one MessagePack request and reply on a Unix socket."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tocsin_schemas.errors import TocsinError

SOCKET = "control.sock"
_LONGEST_ADDRESS = 100
_PATIENCE = 180


class Request(msgspec.Struct):
    command: str
    arguments: dict[str, Any]


class Reply(msgspec.Struct):
    result: Any = None
    error: str = ""


@contextlib.contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """A socket's path must be short, and a state directory's need not be."""
    if len(bytes(state_dir / SOCKET)) <= _LONGEST_ADDRESS:
        yield str(state_dir / SOCKET)
        return
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET}"
    finally:
        os.close(folder)


def ask(state_dir: Path, command: str, **arguments: Any) -> Any:
    path = state_dir / SOCKET
    try:
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_PATIENCE)
            with socket_address(state_dir) as address:
                line.connect(address)
            line.sendall(msgspec.msgpack.encode(Request(command, arguments)))
            line.shutdown(socket.SHUT_WR)
            with line.makefile("rb") as answer:
                reply = msgspec.msgpack.decode(answer.read(), type=Reply)
    except (FileNotFoundError, ConnectionRefusedError):
        raise TocsinError(f"the agent is not running: nothing listens at {path}") from None
    except UnicodeEncodeError as error:
        raise TocsinError(f"{error.object!r} is not UTF-8 text; see to the terminal") from None
    except PermissionError:
        raise TocsinError(f"{path}: only the agent's user and root may use it; try sudo") from None
    except (OSError, msgspec.DecodeError):
        raise TocsinError(f"{path}: the agent gave no answer; see its log and `status`") from None
    if reply.error:
        raise TocsinError(reply.error)
    return reply.result
