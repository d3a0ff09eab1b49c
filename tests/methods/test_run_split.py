import numpy as np

from tocsin_trainer.methods.run_split import RunSplit


def test_each_run_is_held_out_once_and_whole_while_its_class_stays_in_training():
    runs = np.repeat(np.arange(6), 5)
    y = np.repeat([0, 1, 0, 1, 0, 0], 5)
    folds = list(RunSplit().split(runs, y, runs))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(30))
    for train, test in folds:
        assert not set(runs[train]) & set(runs[test])
        assert set(y[train]) == {0, 1}


def test_a_single_run_is_held_out_in_stretches_a_window_away_from_training():
    folds = list(RunSplit(gap=4).split(np.zeros(30), np.zeros(30)))
    assert [len(test) for _, test in folds] == [10, 10, 10]
    assert [np.abs(train[:, None] - test).min() for train, test in folds] == [5, 5, 5]


def test_a_class_too_short_to_split_is_always_trained_on():
    y = np.repeat([0, 1], [30, 2])
    for train, test in RunSplit(gap=4).split(y, y):
        assert y[train].sum() == 2
        assert y[test].sum() == 0
