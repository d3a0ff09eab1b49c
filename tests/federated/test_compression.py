import zlib

import numpy as np
import pytest

from tocsin_trainer.federated.compression import pack, unpack

CHANGE = np.random.default_rng(0).laplace(0, 0.01, 20_000).astype(np.float32)


def test_a_share_of_one_is_exact():
    assert np.array_equal(unpack(pack(CHANGE, 1), 1, len(CHANGE)), CHANGE)


@pytest.mark.parametrize("share", [0.1, 0.03, 0.01])
def test_the_largest_entries_fill_the_share_of_bytes(share):
    data = pack(CHANGE, share)
    assert 0.95 * share < len(data) / CHANGE.nbytes <= share
    received = unpack(data, share, len(CHANGE))
    kept = received != 0
    assert np.abs(CHANGE[kept]).min() >= np.abs(CHANGE[~kept]).max()
    assert received[kept] == pytest.approx(CHANGE[kept], abs=float(abs(CHANGE).max()) / 100)


def test_no_change_stays_no_change():
    assert not unpack(pack(CHANGE * 0, 0.1), 0.1, len(CHANGE)).any()


@pytest.mark.parametrize(
    ("data", "share"),
    [
        (pack(CHANGE[:-1], 1), 1),
        (pack(CHANGE * np.nan, 1), 1),
        (pack(CHANGE, 0.1)[:500], 0.1),
        (b"not deflated", 0.1),
        (bytes(4) + zlib.compress(bytes(10**7)), 0.1),
        (b"", 0.1),
    ],
    ids=["short", "NaN", "cut off", "garbage", "too long", "empty"],
)
def test_a_damaged_change_is_refused(data, share):
    with pytest.raises(ValueError):
        unpack(data, share, len(CHANGE))
