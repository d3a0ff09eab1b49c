import itertools

import numpy as np
import pytest
from scipy.linalg import sqrtm
from sklearn.metrics import hinge_loss, recall_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tocsin_trainer.methods.imtl import IMTL
from tocsin_trainer.methods.lssvm import LSSVM
from tocsin_trainer.methods.run_split import RunSplit
from tocsin_trainer.methods.tca import TCA

CENTRES = np.random.default_rng(1).normal(size=(14, 8))
PAPER = {"lambdas": (1, 1), "rehearse": False, "class_weight": None, "adjust": "never"}


def draw(classes, count, seed, noise=0.3, shift=0.0):
    y = np.repeat(classes, count)
    return CENTRES[y] + shift + np.random.default_rng(seed).normal(0, noise, (len(y), 8)), y


def joined(*conditions):
    X, y = (np.concatenate(each) for each in zip(*conditions, strict=True))
    return X, y, np.repeat(range(len(conditions)), [len(y) for _, y in conditions])


def primal(features, targets, C, shrink, priors):
    """The objective as written, by least squares on (w, b). `priors` holds (λ, w) pairs."""
    size = features.shape[1]
    pulls = [(shrink, np.zeros(size)), *priors]
    left = [np.sqrt(C) * np.c_[features, np.ones(len(features))]]
    left += [np.sqrt(weight) * np.eye(size, size + 1) for weight, _ in pulls]
    right = [np.sqrt(C) * targets, *(np.sqrt(weight) * w for weight, w in pulls)]
    return np.linalg.lstsq(np.vstack(left), np.concatenate(right))[0]


@parametrize_with_checks([IMTL()])
def test_it_is_a_scikit_learn_classifier(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("lambdas", [(1, 1), (0, 1), (0.3, 2)])
@pytest.mark.parametrize("adjust", ["never", "always"])
@pytest.mark.parametrize("rehearse", [False, True])
def test_three_new_classes_give_what_solving_the_objective_directly_gives(
    kernel, lambdas, adjust, rehearse
):
    X, y, conditions = joined(draw(range(3), 8, 0, 1.5), draw(range(6), 4, 1, 1.5, shift=0.3))
    settings = PAPER | {"lambdas": lambdas, "adjust": adjust, "rehearse": rehearse}
    model = IMTL(3, kernel=kernel, gamma=0.03, **settings).fit(X, y, conditions=conditions)
    assert any(step.beta.any() for step in model.steps_[1:])

    features = X if kernel == "linear" else sqrtm(rbf_kernel(X, gamma=0.03)).real
    signs, source = 2 * np.eye(6)[y] - 1, conditions == 0
    chain = [np.array([primal(features[source], signs[source, c], 3, 1, []) for c in range(3)])]
    for new, step in enumerate(model.steps_[1:], 3):
        earlier = chain if adjust == "always" else chain[-1:]
        pull = lambdas[1] * len(earlier)
        own = [[planes[c, :-1] for planes in earlier if c < len(planes)] for c in range(new)]
        priors = [[(pull / len(each), w) for w in each] for each in own]
        priors.append([(pull, step.beta @ [np.mean(each, axis=0) for each in own])])
        rows = (y <= new) & (rehearse | ~source)
        solved = [
            primal(features[rows], signs[rows, c], 3, lambdas[0], priors[c]) for c in range(new + 1)
        ]
        chain.append(np.array(solved))
    expected = features @ chain[-1][:, :-1].T + chain[-1][:, -1]
    np.testing.assert_allclose(model.class_scores(X), expected, atol=1e-7)


def test_beta_minimises_the_hinge_loss_of_the_papers_leave_one_out_formula():
    source, (Xt, yt) = draw(range(3), 20, 0, 1.2), draw(range(4), 5, 3, 1.2)
    X, y, conditions = joined(source, (Xt, yt))
    rows = np.arange(len(y))
    folds = [(np.delete(rows, i), rows[[i]]) for i in rows[conditions == 1]]
    model = IMTL(gamma=0.05, cv=folds, **PAPER).fit(X, y, conditions=conditions)

    old = LSSVM(gamma=0.05, class_weight=None).fit(*source)
    prior = (old.class_scores(Xt) - old.intercept_) / 2
    ones, signs = np.ones((20, 1)), 2 * np.eye(4)[yt] - 1
    M = np.block([[rbf_kernel(Xt, gamma=0.05) / 2 + np.eye(20) / 10, ones], [ones.T, 0]])
    inverse = np.linalg.inv(M)[:-1, :-1]

    def left_out(beta):
        return signs - inverse @ (signs - np.c_[prior, prior @ beta]) / np.diag(inverse)[:, None]

    beta = model.steps_[1].beta
    np.testing.assert_allclose(model.held_out_scores_[conditions == 1], left_out(beta))
    grid = [b for b in itertools.product(np.linspace(0, 1, 9), repeat=3) if np.dot(b, b) <= 1]
    losses = [hinge_loss(yt, left_out(each)) for each in grid]
    assert hinge_loss(yt, left_out(beta)) <= min(losses) + 1e-3 < losses[0]
    assert beta.min() >= 0
    assert np.linalg.norm(beta) <= 1 + 1e-9


@pytest.mark.parametrize("settings", [{}, PAPER, PAPER | {"adjust": "always"}])
def test_random_labels_validate_at_chance_at_every_step(settings):
    random = np.random.default_rng(0)
    X, conditions = random.normal(size=(500, 8)), np.repeat([0, 1], [150, 350])
    y = np.r_[random.integers(3, size=150), random.integers(7, size=350)]
    model = IMTL(**settings).fit(X, y, conditions=conditions)
    assert model.score(X[150:], y[150:]) > 0.9
    for step in model.steps_:
        assert step.accuracy < 1 / len(step.classes) + 0.08


def test_validation_leans_on_a_source_that_fits_and_drops_one_that_misleads():
    X, y, conditions = joined(draw(range(4), 60, 0, 1.0), draw(range(4), 6, 1, 1.0))
    model = IMTL(gamma=0.05, rehearse=False)
    assert model.fit(X, y, conditions=conditions).steps_[-1].lambdas[1] >= 0.75
    swapped = np.where(conditions == 0, (y + 1) % 4, y)
    assert model.fit(X, swapped, conditions=conditions).steps_[-1].lambdas[1] == 0


def test_the_adjustment_is_used_only_where_accuracy_drops_and_it_helps():
    """One condition mixes up the names, and the next has few labels: the source must return."""
    noisy, _ = draw(range(4), 40, 1, 0.8)
    model = IMTL(0.3, gamma=0.1, **PAPER | {"lambdas": (0, 1), "adjust": "auto"})
    good = [draw(range(4), 40, seed, 0.3) for seed in (0, 2)]
    X, y, conditions = joined(good[0], good[1], draw(range(4), 3, 3, 0.3))
    assert not any(step.adjusted for step in model.fit(X, y, conditions=conditions).steps_)

    swapped = (noisy, (np.repeat(range(4), 40) + 1) % 4)
    X, y, conditions = joined(good[0], good[1], swapped, draw(range(4), 3, 3, 0.3))
    adjusted = model.fit(X, y, conditions=conditions).steps_[-1]
    plain = model.set_params(adjust="never").fit(X, y, conditions=conditions).steps_[-1]
    assert adjusted.adjusted
    assert adjusted.accuracy > plain.accuracy


def test_ten_adaptations_forget_no_fault_and_stay_within_the_bound():
    ours = IMTL(gamma=0.1, max_rows=300).fit(*draw(range(4), 60, 0))
    papers = IMTL(gamma=0.1, max_rows=300, **PAPER).fit(*draw(range(4), 60, 0))
    for new in range(4, 14):
        for model in (ours, papers):
            model.adapt(*draw([0, new], 40, new, shift=new / 40))
            assert len(model.support_vectors_) <= 300
    X, y = draw(range(14), 30, 99)
    assert recall_score(y, ours.predict(X), average=None).min() >= 0.9
    assert recall_score(y, papers.predict(X), average=None)[1:4].max() < 0.1


def test_one_labelled_row_is_enough_to_add_a_class_with_a_longer_name():
    names = np.array(["ok", "leak", "blocked cyclone"])
    X, y = draw(range(2), 20, 0)
    model = IMTL(gamma=0.1).fit(X, names[y].tolist()).adapt(CENTRES[2:3], ["blocked cyclone"])
    assert list(model.predict(CENTRES[:3])) == list(names)


def test_leaving_one_row_out_is_a_splitter_like_any_other():
    X, y, conditions = joined(draw(range(2), 6, 0), draw(range(3), 3, 1))
    model = IMTL(gamma=0.1, cv=LeaveOneOut()).fit(X, y, conditions=conditions)
    assert np.array_equal(model.held_out_scores_.argmax(axis=1), y)


def test_tca_and_imtl_are_tuned_together_in_a_pipeline():
    X, y, conditions = joined(draw(range(3), 30, 0), draw(range(4), 6, 1, shift=2))
    pipeline = make_pipeline(StandardScaler(), TCA(mu=0.1), IMTL())
    search = GridSearchCV(pipeline, {"imtl__gamma": [0.1, 100]}, cv=RunSplit())
    search.fit(X, y, tca__conditions=conditions, imtl__conditions=conditions)
    assert search.best_params_ == {"imtl__gamma": 0.1}
    assert search.score(*draw(range(4), 50, 2, shift=2)) > 0.95
