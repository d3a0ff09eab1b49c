"""Starts Flower's SuperLink or SuperNode, which ends when Tocsin does.

    python -m tocsin_trainer.federated.launch link|node FLOWER_OPTIONS...

A SuperLink serves sites and its control API on one port, and the control API asks for no login:
whoever could reach it could enrol a node. So here it stands behind a gate.
"""

import os
import shutil
import signal
import sys
import threading
from hmac import compare_digest
from pathlib import Path

from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tocsin_trainer.federated.invitations import LOOPBACK
from tocsin_trainer.federated.processes import FLEET_PATH, FOLDER_PREFIX, SECRET_FILE, SECRET_HEADER


class Gate:
    """Sites reach the fleet API, which checks their keys. The rest is the coordinator's."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._secret = Path(SECRET_FILE).read_bytes()
        self._enrolled = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (Response(status_code=refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> int | None:
        path = request.scope["path"]
        if path.startswith(FLEET_PATH):
            return None if self._enrolled else 503  # an early site retries; a refused one quits
        if path.startswith("/v1/runtime/") and request.client and request.client.host == LOOPBACK:
            return None  # Flower guards this API with the same secret, and with tokens
        if compare_digest(request.headers.get(SECRET_HEADER, "").encode(), self._secret):
            self._enrolled |= path.endswith("/start-run")
            return None
        return 403


def _end_with_tocsin() -> None:
    """Tocsin holds the other end of standard input, which closes however it ends."""
    os.read(0, 1)
    if (home := Path.cwd()).name.startswith(FOLDER_PREFIX) and (home / SECRET_FILE).exists():
        shutil.rmtree(home, ignore_errors=True)  # it holds a key
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_tocsin, daemon=True).start()
    if sys.argv.pop(1) == "link":
        from flwr.superlink import extensions
        from flwr.superlink.cli.flower_superlink import flower_superlink

        extensions.get_middleware = lambda: (Middleware(Gate),)
        flower_superlink()
    else:
        from flwr.supernode.cli.flower_supernode import flower_supernode

        flower_supernode()
