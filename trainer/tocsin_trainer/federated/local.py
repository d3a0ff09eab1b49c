"""Flower's grid in one process: a message to a node is a call of its ClientApp."""

from collections.abc import Iterable, Sequence

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.supercore.task_identity import TaskIdentity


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
