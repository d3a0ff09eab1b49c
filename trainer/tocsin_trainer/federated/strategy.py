"""FedAvg and FedProx, with changes compressed both ways, among sites that may drop out."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.federated.compression import flatten, pack, unpack
from tocsin_trainer.federated.messages import TRAIN, Order, Plan, Update, opened, sealed, size
from tocsin_trainer.neural.descent import falling_rates

Say = Callable[[str], None]
Answer = TypeVar("Answer")


class CompressedAverage(FedAvg):
    """It is FedProx when the plan's μ is above 0: the sites add that term to their loss."""

    def __init__(
        self, plan: Plan, names: Mapping[int, str], rounds: int, epochs: int, say: Say
    ) -> None:
        super().__init__(fraction_evaluate=0)
        self._plan, self._names, self._say = plan, names, say
        self._rates = falling_rates(rounds * epochs).reshape(rounds, epochs)
        self._first = flatten(plan.first_weights())
        self.shared = self._first
        """The weights as the sites know them."""
        self._unsent = np.zeros_like(self._first)
        self._change = b""
        self._current: set[int] = set()
        self.rounds_of = dict.fromkeys(names.values(), 0)
        self.bytes_up = self.bytes_down = 0

    def orders(self, kind: str, round: int, grid: Grid) -> list[Message]:
        """A message for each site that is on line, with what it lacks of the shared weights."""
        rates = tuple(self._rates[round - 1].tolist()) if kind == TRAIN else ()
        whole = pack(self.shared - self._first, 1) if self._change else b""
        brief, full = Order(round, rates, self._change), Order(round, rates, whole, self._plan)
        nodes = self._names.keys() & grid.get_node_ids()
        return [Message(sealed(brief if n in self._current else full), n, kind) for n in nodes]

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = self.orders(TRAIN, server_round, grid)
        self.bytes_down += sum(map(size, messages))
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        # A site that has dropped out is named once, and not in every round after.
        awaited = self._current | {r.metadata.src_node_id for r in replies if r.has_content()}
        names = {n: name for n, name in self._names.items() if n in awaited or server_round == 1}
        updates = answers(replies, names, self._expand, self._say, f"round {server_round}")
        self._current = set(updates)
        for node in updates:
            self.rounds_of[self._names[node]] += 1
        mean, metrics = super().aggregate_train(server_round, updates.values())
        assert mean and metrics
        self._unsent += mean.to_numpy_ndarrays()[0]
        self._change = pack(self._unsent, self._plan.compression)
        sent = unpack(self._change, self._plan.compression, len(self.shared))
        self.shared, self._unsent = self.shared + sent, self._unsent - sent
        progress = f"{len(updates)} of {len(self._names)} sites, loss {metrics['loss']:.3f}"
        self._say(f"Round {server_round} of {len(self._rates)}: {progress}")
        return ArrayRecord([self.shared]), metrics

    def _expand(self, reply: Message) -> Message:
        """The reply as FedAvg expects it."""
        self.bytes_up += size(reply)
        update = opened(reply, Update)
        change = unpack(update.change, self._plan.compression, len(self.shared))
        metrics = MetricRecord({self.weighted_by_key: update.examples, "loss": update.loss})
        reply.content = RecordDict({"change": ArrayRecord([change]), "metrics": metrics})
        return reply


def answers(
    replies: Iterable[Message],
    names: Mapping[int, str],
    read: Callable[[Message], Answer],
    say: Say,
    step: str,
) -> dict[int, Answer]:
    """The usable replies, in the order of `names` so that a result does not depend on timing."""
    heard = {reply.metadata.src_node_id: reply for reply in replies if reply.has_content()}
    usable = {}
    for node, name in names.items():
        if node not in heard:
            say(f"Site {name} gave no answer in {step}.")
            continue
        try:
            usable[node] = read(heard[node])
        except (KeyError, ValueError) as error:
            say(f"Site {name} is left out of {step}: {error}")
    if not usable:
        raise TocsinError(f"no site answered in {step}; check their links, and start again")
    return usable
