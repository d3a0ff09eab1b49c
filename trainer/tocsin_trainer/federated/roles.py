"""The three ways to take part: all sites in one process, as coordinator, or as one site."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from flwr.serverapp import Grid

from tocsin_agent.files import write_atomically
from tocsin_agent.models.model import Model
from tocsin_schemas.errors import TocsinError
from tocsin_trainer.federated.client import client_app
from tocsin_trainer.federated.coordinator import Choices, Coordinator
from tocsin_trainer.federated.invitations import Federation, Invitation
from tocsin_trainer.federated.local import LocalGrid
from tocsin_trainer.federated.messages import Farewell
from tocsin_trainer.federated.strategy import Say
from tocsin_trainer.federated.superlink import superlink
from tocsin_trainer.federated.supernode import take_part
from tocsin_trainer.history import History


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


def serve(
    federation: Federation, choices: Choices, out: Path, patience: float, say: Say
) -> dict[str, Any]:
    with superlink(federation) as (grid, names):
        say(f"Waiting at {federation.host}:{federation.port} for {', '.join(names.values())}.")
        grid.wait_for(len(names), patience)
        coordinator = Coordinator(grid, names, say, patience)
        try:
            sites, refusals = coordinator.survey()
            for refusal in refusals.values():
                say(f"Note: {refusal}")
            coordinator.dismiss({node: Farewell(refusal=why) for node, why in refusals.items()})
            shared = coordinator.train(sites, choices)
            shared.write(out)
        except TocsinError as error:
            stopped = Farewell(refusal=f"the coordinator stopped: {error}")
            coordinator.dismiss(dict.fromkeys(names, stopped))
            raise
        late = Farewell(refusal="the federation began without this site; join the next one")
        coordinator.dismiss(
            dict.fromkeys(names, late) | dict.fromkeys(sites, Farewell(out.read_bytes()))
        )
    return shared.figures


def join(invitation: Invitation, history: History, out: Path, patience: float, say: Say) -> None:
    app = client_app(invitation.site, history)
    say(f"Joining {invitation.host}:{invitation.port} as {invitation.site}.")
    farewell = take_part(invitation, app, patience, say)
    if farewell.refusal:
        raise TocsinError(farewell.refusal)
    Model(farewell.model, "the coordinator's model")  # it is checked as a gateway would check it
    write_atomically(out, farewell.model)
