"""A federation in one process: a message to a node is a call of its ClientApp."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.supercore.task_identity import TaskIdentity

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.federated.choices import Choices
from tocsin_trainer.federated.client import client_app
from tocsin_trainer.federated.coordinator import Coordinator
from tocsin_trainer.federated.strategy import Say
from tocsin_trainer.history import History


class LocalGrid:
    """The two methods of a `Grid` that strategies use. Node ids count the apps from 0."""

    def __init__(self, apps: Sequence[ClientApp]) -> None:
        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
        self._apps = apps
        self._contexts = [Context(1, node, {}, RecordDict(), {}) for node in range(len(apps))]

    def get_node_ids(self) -> Iterable[int]:
        return range(len(self._apps))

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        addressed = ((message, message.metadata.dst_node_id) for message in messages)
        return [self._apps[node](message, self._contexts[node]) for message, node in addressed]


def run_locally(
    histories: Mapping[str, History], choices: Choices, out: Path, say: Say
) -> dict[str, Any]:
    grid = LocalGrid([client_app(name, history) for name, history in histories.items()])
    coordinator = Coordinator(cast(Grid, grid), dict(enumerate(histories)), say)
    sites, refusals = coordinator.survey()
    if refusals:  # whoever holds all the folders can put this right at once
        raise TocsinError("; ".join(refusals.values()))
    shared = coordinator.train(sites, choices)
    shared.write(out)
    return shared.figures
