"""Trains a first model, or adapts one to a new condition and new faults."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec import structs

from tocsin_agent.models.files import read_model_file
from tocsin_agent.models.model import Model
from tocsin_schemas.errors import TocsinError
from tocsin_trainer import methods
from tocsin_trainer.history import Table
from tocsin_trainer.model.export import export
from tocsin_trainer.model.memory import Memory, load_memory
from tocsin_trainer.training.account import account
from tocsin_trainer.training.naming import Naming, fit_namers
from tocsin_trainer.training.selection import looking_ahead
from tocsin_trainer.training.settings import Outcome, Settings
from tocsin_trainer.training.study import study

__all__ = ["Outcome", "Settings", "adapt", "train"]

_DEFAULTS = Settings()


def train(table: Table, out: Path, settings: Settings = _DEFAULTS) -> Outcome:
    """Writes the model `out`, and its memory beside it."""
    if settings.condition_tag not in (None, *table.tags):
        raise TocsinError(
            f"{settings.origin}: there is no tag {settings.condition_tag!r} to select the condition"
        )
    if settings.warn_ahead and len(table.classes) < 2:
        raise TocsinError(f"{settings.origin}: there is no labelled fault to warn of; add --labels")
    return _learn(table, out, settings, None, None)


def adapt(model: Path, table: Table, out: Path, settings: Settings = _DEFAULTS) -> Outcome:
    """`table` has the model's tags and period. The model's conditions and faults all stay."""
    data = read_model_file(model)
    parent_id = Model(data, str(model)).id
    parent = load_memory(model, data)
    if (table.tags, table.period) != (parent.tags, parent.period):
        raise TocsinError(f"{settings.origin}: its tags or its period are not those of {model}")
    remembered = np.unique(parent.examples.labels) if parent.examples else ()
    shared = any(label not in remembered for label in range(1, len(parent.classes)))
    if shared and settings.method not in (None, "parameter"):
        raise TocsinError(
            f"{model}: it keeps no examples of its faults, so --method {settings.method} would "
            "forget them; use --method parameter"
        )
    settings = replace(
        settings,
        method="parameter" if shared else settings.method or parent.method,
        condition_tag=parent.condition_tag,
        warn_ahead=parent.warn_ahead,
    )
    return _learn(table, out, settings, parent, parent_id)


def _learn(
    table: Table, out: Path, settings: Settings, parent: Memory | None, parent_id: str | None
) -> Outcome:
    if settings.warn_ahead:
        table = looking_ahead(table, settings.warn_ahead)
    found = study(table, settings, parent)
    memory, naming = found.memory, Naming((), (), {})
    if memory.faults:
        settings.progress("Learning to name the faults")
        before = methods.Parent(parent.method, parent.classes, parent.namer) if parent else None
        fit = methods.find(memory.method)
        apart = parent.apart if parent else ()
        naming = fit_namers(fit, found.examples, before, apart, settings.seed)
        memory = structs.replace(memory, namer=dict(naming.namers[0].arrays()), apart=naming.apart)
    validation, notes = account(found, naming.figures, table, settings, parent)
    settings.progress("Writing and checking the model")
    card = export(
        out, memory, naming.namers, validation=validation, probes=found.probes, parent=parent_id
    )
    return Outcome(card, tuple(notes))
