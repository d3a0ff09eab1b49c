"""onnxruntime frees the interpreter while it runs, so separate calls can share the cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_POOL = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))


def on_every_core(job: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """The results are in order, and do not depend on the number of cores."""
    return list(_POOL.map(job, items))
