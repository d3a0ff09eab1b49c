"""`--method tca` and `--method imtl`: the paper's steps on the default method's directions."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tocsin_trainer.methods import Examples, Parent, direction
from tocsin_trainer.methods.direction import DirectionNamer
from tocsin_trainer.methods.imtl import IMTL
from tocsin_trainer.methods.tca import TCA

_MU = 0.1


class _ChainNamer(DirectionNamer):
    def held_out(self, examples: Examples) -> NDArray[np.floating]:
        """From the folds' own chains: the closed form would leak through the priors."""
        scores = self.machine.held_out_scores_[: len(examples.labelled.labels)]  # less the mirrors
        return self._widen(np.nan_to_num(scores, nan=-1))


def fit_tca(examples: Examples, parent: Parent | None, seed: int) -> DirectionNamer:
    """One LS-SVM on all conditions, after shrinking what tells a class's conditions apart."""
    known, namer, rows = _matched(examples, seed)
    namer.machine.fit(rows, known.labels)
    return namer


def fit_imtl(examples: Examples, parent: Parent | None, seed: int) -> DirectionNamer:
    """TCA, then a step for each remembered condition and for each fault that the new rows add.

    TCA moves the space under the parent's hyperplanes, so they are refitted from its examples.
    """
    known, namer, rows = _matched(examples, seed)
    stages = known.conditions + known.fresh * (known.conditions.max() + 1)
    chain = IMTL(**namer.machine.get_params())
    chain.fit(rows, known.labels, conditions=stages, groups=known.groups)
    return _ChainNamer(**vars(namer) | {"machine": chain})


def _matched(examples: Examples, seed: int) -> tuple[Examples, DirectionNamer, NDArray[np.float64]]:
    """What to train on, the default namer with TCA added to its projection, and the rows."""
    known = direction.with_mirrors(examples.labelled)
    namer = direction.fit_as_given(known, seed)
    rows = namer.machine.support_vectors_
    # TCA's centring is left out, since an RBF kernel sees only differences.
    turn = TCA(mu=_MU).fit(rows, known.labels, known.conditions).components_.T
    components = (namer.components @ turn).astype(np.float32)
    return known, replace(namer, components=components), rows @ turn
