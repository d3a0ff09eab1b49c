"""Logistic regression, a support vector machine and a random forest, exported by skl2onnx."""

import warnings
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import spox.opset.ai.onnx.v21 as op
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from spox import Var, inline

from tocsin_schemas.errors import TocsinError
from tocsin_trainer.methods import OPSET, Examples, Parent
from tocsin_trainer.methods.direction import directions, directions_graph
from tocsin_trainer.model.tensors import Floats, part

ABSENT = -100.0
"""The score of a class that had no example."""
LEAST_CHANCE = np.float32(1e-9)
COMPONENTS = 100
MARGIN_GAIN = 4.0


@dataclass(frozen=True)
class _Estimator:
    """A fitted scikit-learn classifier, whose log probabilities are the scores."""

    fitted: Any
    classes: int
    directed: bool
    """Whether it sees the features' direction, or the features themselves."""

    def scores(self, features: Floats) -> NDArray[np.floating]:
        scores = np.full((len(features), self.classes), ABSENT)
        scores[:, self.fitted.classes_] = self._score(_inputs(features, self.directed))
        return scores

    def graph(self, features: Var) -> Var:
        sample = np.zeros((1, self.fitted.n_features_in_), np.float32)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # skl2onnx's own
            model = to_onnx(self.fitted, sample, options={"zipmap": False}, target_opset=OPSET)
        # skl2onnx declares a column for each class even where there is one for each pair.
        model.graph.output[1].type.tensor_type.shape.dim[1].Clear()
        inputs = directions_graph(features) if self.directed else features
        _labels, raw = inline(model)(inputs).values()
        places = np.eye(self.classes, dtype=np.float32)[self.fitted.classes_]
        placed = op.matmul(self._score_graph(raw), op.const(places))
        return op.add(placed, op.const(ABSENT * (1 - places.sum(axis=0))))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Nothing: `adapt` fits these methods afresh, on the memory and the new rows."""
        return {}

    def _score(self, inputs: Floats) -> Any:
        return np.log(self.fitted.predict_proba(inputs) + LEAST_CHANCE)

    def _score_graph(self, raw: Var) -> Var:
        # onnxruntime sums a forest's votes to a hair below 0.
        return op.log(op.add(op.relu(raw), op.const(LEAST_CHANCE)))


class _Pairwise(_Estimator):
    """An SVM for each pair of classes. A class scores its log chance of winning all its contests.

    Counting votes would tie, and would jump where float32 rounds a margin across zero.
    """

    def _score(self, inputs: Floats) -> Any:
        sides, owners = self._contests()
        margins = self.fitted.decision_function(inputs).reshape(len(inputs), -1)
        if margins.shape[1] == 1:  # with two classes, scikit-learn turns the sign
            margins = -margins
        return np.logaddexp(0, margins @ sides) @ owners

    def _score_graph(self, raw: Var) -> Var:
        sides, owners = self._contests()
        margins = part(raw, 1) if len(sides) == 1 else raw  # two classes give minus and plus
        return op.matmul(op.softplus(op.matmul(margins, op.const(sides))), op.const(owners))

    def _contests(self) -> tuple[Floats, Floats]:
        """From margins to each side's shortfall, and from those to their classes."""
        count = len(self.fitted.classes_)
        pairs = np.array(list(combinations(range(count), 2)))
        sides = MARGIN_GAIN * np.kron(np.eye(len(pairs)), [-1, 1])
        return sides.astype(np.float32), -np.eye(count, dtype=np.float32)[pairs.ravel()]


def fit_logistic(examples: Examples, parent: Parent | None, seed: int) -> _Estimator:
    estimator = LogisticRegression(C=30, class_weight="balanced", max_iter=1000)
    return _fit(_Estimator, estimator, examples, directed=True)


def fit_svm(examples: Examples, parent: Parent | None, seed: int) -> _Estimator:
    # The model file holds every support vector, so they are shortened first.
    components = min(COMPONENTS, *examples.labelled.features.shape)
    estimator = make_pipeline(
        PCA(components, random_state=seed),
        SVC(C=10, gamma=1, class_weight="balanced", decision_function_shape="ovo"),
    )
    return _fit(_Pairwise, estimator, examples, directed=True)


def fit_forest(examples: Examples, parent: Parent | None, seed: int) -> _Estimator:
    estimator = RandomForestClassifier(
        60, min_samples_leaf=2, max_leaf_nodes=200, class_weight="balanced", random_state=seed
    )
    return _fit(_Estimator, estimator, examples, directed=False)


def _fit(kind: type[_Estimator], estimator: Any, examples: Examples, directed: bool) -> _Estimator:
    examples = examples.labelled
    if len(set(examples.labels)) < 2:
        raise TocsinError("this method needs more labelled faults; leave --method out")
    estimator.fit(_inputs(examples.features, directed), examples.labels)
    return kind(estimator, len(examples.classes), directed)


def _inputs(features: Floats, directed: bool) -> Floats:
    return directions(features).astype(np.float32) if directed else features
