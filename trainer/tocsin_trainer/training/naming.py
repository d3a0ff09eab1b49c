"""Fits the namer, measures it on examples that it did not see, and judges whether transfer pays."""

from typing import Any

import numpy as np

from tocsin_trainer.methods import Examples, Fit, Namer, Parent
from tocsin_trainer.model.tensors import Flags, Indices

_CLEAR_WIN = 0.05
"""The new examples are few, so doing without the old must win by this share of them."""


def held_out_names(
    fit: Fit, namer: Namer, examples: Examples, parent: Parent | None, seed: int
) -> Indices:
    """The fault that each labelled example is named after when its group is left out."""
    labelled = examples.labelled
    if closed_form := getattr(namer, "held_out", None):
        return np.asarray(closed_form(examples)[:, 1:].argmax(axis=1) + 1)
    odd = np.zeros(len(examples.labels), np.bool_)
    for label in np.unique(labelled.labels):
        odd |= np.isin(examples.groups, np.unique(labelled.groups[labelled.labels == label])[::2])
    odd_labelled = odd[examples.labels >= 0]
    names = np.zeros(len(labelled.labels), np.intp)
    for fold, tested in ((odd, odd_labelled), (~odd & (examples.labels >= 0), ~odd_labelled)):
        if tested.any() and (examples.labels[~fold] > 0).any():
            scores = fit(examples[~fold], parent, seed).scores(labelled.features[tested])
            names[tested] = scores[:, 1:].argmax(axis=1) + 1
    return names


def share_right(names: Indices, examples: Examples, chosen: Flags) -> dict[str, float]:
    """For each fault among the chosen labelled examples."""
    return {
        examples.classes[label]: float((names[chosen & (examples.labels == label)] == label).mean())
        for label in np.unique(examples.labels[chosen])
        if label > 0
    }


def fit_namer(
    fit: Fit, examples: Examples, parent: Parent | None, seed: int
) -> tuple[Namer, dict[str, Any]]:
    """The namer and its figures. It borrows from other conditions unless that does harm."""
    namer = fit(examples, parent, seed)
    labelled = examples.labelled
    names = held_out_names(fit, namer, examples, parent, seed)
    everything = np.ones(len(names), np.bool_)
    figures: dict[str, Any] = {"named": share_right(names, labelled, everything)}
    renewed = np.unique(examples.labels[examples.fresh & (examples.labels > 0)])
    here = np.isin(examples.conditions, examples.conditions[examples.fresh])
    borrowed = np.isin(examples.labels, renewed) & ~here
    if not borrowed.any():
        return namer, figures
    own = examples[~borrowed]
    alone = fit(own, parent, seed)
    names_alone = held_out_names(fit, alone, own, parent, seed)
    with_old, without = (
        float(np.mean(list(share_right(said, each, each.fresh).values())))
        for said, each in ((names, labelled), (names_alone, own.labelled))
    )
    transfers = without < with_old + _CLEAR_WIN
    figures["transfer"] = {"with": with_old, "without": without, "used": transfers}
    if transfers:
        return namer, figures
    figures["named"] = share_right(names_alone, own.labelled, everything[: len(names_alone)])
    return alone, figures
