"""Keeps glibc from holding on to the memory of models that are gone. Elsewhere it does nothing."""

import ctypes
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_ARENA_MAX = -8


def use_one_heap() -> None:
    """Each thread that loads a model would get a heap of its own, and each would fragment."""
    if _LIBC and hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_ARENA_MAX, 1)


def give_back_free_memory() -> None:
    if _LIBC and hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
