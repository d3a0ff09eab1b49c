"""The coordinator's part: agree on a plan, run the rounds, and write the model."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import compress

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import Grid
from numpy.typing import NDArray

from tocsin_schemas.card import NORMAL
from tocsin_schemas.errors import TocsinError
from tocsin_trainer.federated.choices import PROXIMAL_MU, Choices
from tocsin_trainer.federated.compression import Vector, unflatten
from tocsin_trainer.federated.messages import (
    DESCRIBE,
    FAREWELL,
    SUMMARISE,
    Description,
    Farewell,
    Plan,
    opened,
    sealed,
)
from tocsin_trainer.federated.sites import Shared, Summary
from tocsin_trainer.federated.strategy import CompressedAverage, Say, answers
from tocsin_trainer.history.labels import spellings
from tocsin_trainer.history.sheet import key, listed
from tocsin_trainer.neural.network import CENTRES, SPREADS, Network

FAREWELL_SECONDS = 30


@dataclass(frozen=True)
class Coordinator:
    grid: Grid
    names: Mapping[int, str]
    """The site behind each node id."""
    say: Say
    patience: float = 600
    """Seconds to wait for an answer."""

    def survey(self) -> tuple[dict[int, Description], dict[int, str]]:
        """The sites that agree with most others, and why each of the rest is refused."""
        asked = [Message(RecordDict(), node, DESCRIBE) for node in self.grid.get_node_ids()]
        replies = self.grid.send_and_receive(asked, timeout=self.patience)
        sites = answers(
            replies, self.names, lambda m: opened(m, Description), self.say, "the survey"
        )
        kinds = [(frozenset(map(key, site.tags)), site.period) for site in sites.values()]
        usual = Counter(kinds).most_common(1)[0][0]
        model = list(sites)[kinds.index(usual)]
        refusals = {
            node: f"site {self.names[node]} is refused: {reason}"
            for node, site in sites.items()
            if (reason := _difference(site, sites[model], self.names[model]))
        }
        return {node: site for node, site in sites.items() if node not in refusals}, refusals

    def train(self, sites: Mapping[int, Description], choices: Choices) -> Shared:
        names = {node: self.names[node] for node in sites}
        plan = self._plan(sites, choices)
        strategy = CompressedAverage(plan, names, choices.rounds, choices.epochs, self.say)
        strategy.start(self.grid, ArrayRecord(), choices.rounds, self.patience)

        orders = strategy.orders(SUMMARISE, choices.rounds + 1, self.grid)
        replies = self.grid.send_and_receive(orders, timeout=self.patience)
        summaries = answers(replies, names, _read_summary, self.say, "the summary")
        normals, moments = zip(*summaries.values(), strict=True)
        classes, network = self._finished(plan, strategy.shared, np.sum(moments, axis=0))
        figures = asdict(choices) | {
            "rounds_of": strategy.rounds_of,
            "bytes_up": strategy.bytes_up,
            "bytes_down": strategy.bytes_down,
        }
        return Shared(network, classes, normals, figures)

    def dismiss(self, farewells: Mapping[int, Farewell]) -> None:
        """A site answers this by leaving."""
        nodes = farewells.keys() & self.grid.get_node_ids()
        messages = [Message(sealed(farewells[node]), node, FAREWELL) for node in nodes]
        self.grid.send_and_receive(messages, timeout=FAREWELL_SECONDS)

    def _finished(
        self, plan: Plan, shared: Vector, moments: NDArray[np.float64]
    ) -> tuple[list[str], Network]:
        """`moments` are all sites' counts, sums and sums of squares, for each class."""
        kept = moments[0, :, 0] > 0
        if lost := list(compress(plan.classes, ~kept)):
            self.say(f"Left out {listed(lost)}: the sites that know them have dropped out.")
        if not kept[1:].any():
            raise TocsinError("every site that knows a fault has dropped out; start again")
        _, mean, square = moments[:, kept] / moments[0, kept]
        weights = unflatten(shared, plan.first_weights())
        weights |= {name: weights[name][..., kept] for name in ("head", "head.bias")}
        weights[CENTRES] = mean.astype(np.float32)
        weights[SPREADS] = np.sqrt(np.maximum(square - mean**2, 0), dtype=np.float32)
        return list(compress(plan.classes, kept)), Network(weights)

    def _plan(self, sites: Mapping[int, Description], choices: Choices) -> Plan:
        if len(sites) < 2:
            raise TocsinError("fewer than two sites can take part; for one, use `tocsin train`")
        faults = sorted({*spellings(f for site in sites.values() for f in site.faults).values()})
        if not faults:
            raise TocsinError("no site has a labelled fault to share; use `tocsin train` at each")
        for node, site in sites.items():
            self.say(f"Site {self.names[node]} knows {len(site.faults)} of {len(faults)} faults.")
        return Plan(
            tags=next(iter(sites.values())).tags,
            classes=(NORMAL, *faults),
            network=choices.network,
            compression=choices.compression,
            proximal_mu=PROXIMAL_MU[choices.strategy],
            seed=choices.seed,
        )


def _difference(site: Description, usual: Description, name: str) -> str:
    if site.release != (release := version("tocsin")):
        return f"it runs Tocsin {site.release}; install {release} there"
    odd = {"lacks": _beyond(usual, site), "adds": _beyond(site, usual)}
    if found := " and ".join(f"{verb} {listed(tags, 6)}" for verb, tags in odd.items() if tags):
        return f"its tags differ from {name}'s: it {found}; rename them, or use --tags or --ignore"
    if site.period != usual.period:
        own, other = (f"{each.period / 1000:g}s" for each in (site, usual))
        return f"its rows are {own} apart and {name}'s {other}; use --period {other}"
    return ""


def _beyond(site: Description, other: Description) -> list[str]:
    others = set(map(key, other.tags))
    return [tag for tag in site.tags if key(tag) not in others]


def _read_summary(reply: Message) -> tuple[Summary, NDArray[np.float64]]:
    records = reply.content.array_records
    normal = {name: each.numpy() for name, each in records["normal"].items()}
    return normal, np.stack(records["moments"].to_numpy_ndarrays())
