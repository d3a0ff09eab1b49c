"""The levels at which one tag rests, whether it is a set value or a noisy measurement."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

Values = NDArray[np.floating]

MIN_STAY = 30
"""The rows for which the plant must stay somewhere, on average, for that to be a level."""
SAMPLE = 20_000
"""Rows that are enough to tell what is usual."""
_BINS = 64
_VALLEY = 0.15  # how rare the values between two levels are, beside the rarer level
_WILD = 0.1  # the most of a tag's rows that may be dropouts


def steadied(values: Values) -> Values:
    """`[rows, tags]` without spikes. A median keeps steps sharp and set values exact."""
    frame = pl.from_numpy(values, orient="row").fill_nan(None)
    return frame.select(pl.all().rolling_median(5, min_samples=1, center=True)).to_numpy()


def middle_and_spread(values: Values, wild: float = _WILD) -> tuple[Values, Values]:
    """Each column's median and standard deviation, unmoved by this share of wild rows."""
    low, middle, high = np.nan_to_num(quantiles(values, (wild, 0.5, 1 - wild)))
    return middle, (high - low) / (2 * ndtri(1 - wild))


def quantiles(values: Values, shares: tuple[float, ...]) -> Values:
    """`[shares, columns]`, ignoring NaN; NaN for a column that has nothing else."""
    frame = pl.from_numpy(values, orient="row").cast(pl.Float64).fill_nan(None)
    return np.vstack([frame.quantile(share).to_numpy() for share in shares])


def cuts(values: Values) -> list[float]:
    """The values that part one level from the next, rising, for one tag's rows in time order."""
    values = values[np.isfinite(values)].astype(np.float64)
    if len(values) < 2 * MIN_STAY:
        return []
    ordered = np.sort(values)
    low, high = ordered[MIN_STAY - 1], ordered[-MIN_STAY]
    if low == high:
        return []
    counts, edges = np.histogram(ordered.clip(low, high), _BINS, (low, high))
    middles = (edges[1:] + edges[:-1]) / 2
    density = gaussian_filter1d(counts.astype(float), 1)
    peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    below = ordered.searchsorted(middles)
    smaller = np.minimum(below, len(values) - below)
    valleys = np.flatnonzero((density < _VALLEY * peaks) & (smaller >= MIN_STAY))
    for valley in valleys[np.argsort(density[valleys] / peaks[valleys], kind="stable")]:
        above = values > middles[valley]
        # A coarse sensor has valleys too, but hops across them all the time.
        if np.count_nonzero(np.diff(above)) * MIN_STAY <= 2 * smaller[valley]:
            return [*cuts(values[~above]), float(middles[valley]), *cuts(values[above])]
        if smaller[valley] < _WILD * len(values) and not density[valley]:
            # Dropouts far from the rest would squeeze the real levels into one bin.
            return cuts(values[above == (above.mean() > 0.5)])
    return []
