"""Starting a search from the mode that the same thread found last.

That serves a log-concave likelihood alone: it has one mode, which any start finds to rounding.
"""

from collections.abc import Callable
from functools import lru_cache
from threading import get_native_id, local
from typing import Annotated

import numpy as np

from pmde._jit import Floats, helper
from pmde._solvers.newton.search import CURVATURE, FOUND, SLOPE, Step

FEWEST = 1000  # readings; with fewer, a search is too short to gain

_own = local()


@lru_cache(64)
def _slot(thread: object, digest: float, size: int) -> np.ndarray:
    return np.full(size, np.nan)


def slot(digest: float, size: int) -> np.ndarray:
    """This thread's last mode under some likelihood: NaN at first, and inf if none may be kept."""
    return _slot(getattr(_own, "key", get_native_id()), digest, size)


def forget() -> None:
    """Drop this thread's modes, so that what follows does not depend on what went before."""
    _own.key = object()


@helper
def _digest(y: Annotated[Floats, "rows"], terms: Annotated[Floats, "3, rows"]) -> float:
    """A number that tells likelihoods apart."""
    total = 0.0
    for i in range(len(y)):
        own = terms[0, i] + terms[1, i] + terms[2, i]
        total += (i + 1) * (y[i] + (own if np.isfinite(own) else 0.0))
    return total


@helper
def _away(f: Annotated[Floats, "rows"], at: Annotated[Floats, "3, rows"], sds: float) -> np.ndarray:
    out = f.copy()
    for i in range(len(f)):
        out[i] += sds / np.sqrt(at[CURVATURE, i]) if at[CURVATURE, i] > 0 else sds
    return out


@helper
def _falls(
    slopes: Annotated[Floats, "rows"], tried: Annotated[Floats, "3, rows"], side: float
) -> bool:
    """Whether no slope has risen on the way out to one `side`. It updates `slopes`."""
    falls = True
    for i in range(len(slopes)):
        g = tried[SLOPE, i]
        if np.isfinite(g):
            falls &= side * (g - slopes[i]) <= 1e-9 * abs(g)
            slopes[i] = g
    return falls


def remembering(search: Step, terms: Step, slot: Callable[[float, int], np.ndarray]) -> Step:
    """Return a `searcher`'s search, which finds its own start. `slot` is the function above."""

    def resume(y: np.ndarray, *arguments: object) -> tuple[np.ndarray, np.ndarray]:
        last = slot(_digest(y, terms(np.zeros(len(y)), *arguments)[0].copy()), len(y))
        start = last.copy() if np.isfinite(last[0]) else np.zeros(0)
        while True:
            status, f = search(y, start, *arguments)
            if status[0] == FOUND or not len(start):
                break
            start = np.zeros(0)
        if status[0] == FOUND and np.isnan(last[0]):
            at, is_concave = terms(f, *arguments)[0].copy(), True
            for side in (-1.0, 1.0):
                slopes, sds = at[SLOPE].copy(), side / 64
                while is_concave and abs(sds) < 1e5:
                    tried = terms(_away(f, at, sds), *arguments)[0].copy()
                    is_concave, sds = _falls(slopes, tried, side), 2 * sds
            last[0] = 0.0 if is_concave else np.inf
        for i in range(len(f) if status[0] == FOUND and np.isfinite(last[0]) else 0):
            last[i] = f[i]
        return status, f

    return resume
