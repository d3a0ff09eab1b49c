"""Small exports, and their samples in a form that is easy to compare."""

import math

from tocsin_schemas.times import iso

T0, T1, T2 = TIMES = ("2024-03-13 20:00:00", "2024-03-13 20:01:00", "2024-03-13 20:02:00")


def lines(*rows):
    return "\n".join(rows) + "\n"


def values(history):
    """Each tag's values, with None for a bad one."""
    return {
        name: [None if math.isnan(value) else value for value in tag.values.tolist()]
        for name, tag in history.tags.items()
    }


def times(history, tag=None):
    series = history.tags[tag or next(iter(history.tags))]
    return [
        iso(time).replace("T", " ").removesuffix("Z").removesuffix(".000")
        for time in series.times.tolist()
    ]


def labels(history, **grid):
    return history.grid(**grid).label_names().to_list()
