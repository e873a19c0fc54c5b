"""Ctrl-C stops the long compiled loops part-way."""

import ctypes
import signal
from functools import partial
from operator import call
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from test_sparse_limits import lattice

from pmde._solvers.covariance.products import Unsized, gram, gram_reverse
from pmde._solvers.sparse.analysis import analyse
from pmde._solvers.sparse.least_squares import least_squares


def solving(S, widest):
    size, plan = analyse(S, widest, 1e9)
    s, none, rows = np.sin(np.arange(S.nnz)), np.zeros(0), np.zeros((0, size.n))
    B, g = np.ones((1, S.shape[0])), np.zeros((1, 0))
    return least_squares, size, [*plan, s, B, rows, rows, none, g, s, none, rows, none]


def covariances(kernel, *more):
    A, V, rows = np.tile(np.eye(20), (1000, 1, 1)), np.ones((1000, 20)), np.arange(1000)
    return kernel, Unsized(), [A, V, V, rows, rows, *more]


LONG = {
    "supernodal": lambda: solving(
        sparse.vstack([lattice(20, 20, 20), sparse.eye_array(8000)], format="csr"), 0
    ),
    "banded": lambda: solving(
        sparse.vstack([lattice(100, 100), sparse.eye_array(10_000)], format="csr"), 201
    ),
    "gram": lambda: covariances(gram),
    "gram, reverse": lambda: covariances(gram_reverse, np.ones((1000, 1000))),
}


@pytest.fixture
def press(monkeypatch):
    """Arrange for Ctrl-C as a kernel starts, with no Python between the two to notice it."""

    def arrange(kernel, sizes, handler):
        run = kernel.build(sizes).entry_point

        def entry_point(*arguments):
            steps = ctypes.pythonapi.PyErr_SetInterrupt, partial(run, *arguments)
            return list(map(call, steps))[1]

        monkeypatch.setattr(kernel, "build", lambda *_: SimpleNamespace(entry_point=entry_point))
        signal.signal(signal.SIGINT, handler)

    previous = signal.getsignal(signal.SIGINT)
    yield arrange
    signal.signal(signal.SIGINT, previous)


def is_finite(results):
    return all(np.isfinite(x).all() for x in results)


@pytest.mark.parametrize("case", LONG)
def test_a_long_kernel_gives_up(press, case):
    def raise_once(*_):  # so that the kernel's results can be seen
        signal.signal(signal.SIGINT, lambda *_: None)
        raise KeyboardInterrupt

    kernel, sizes, arrays = LONG[case]()
    assert is_finite(kernel(sizes, *arrays))
    press(kernel, sizes, raise_once)
    assert not is_finite(kernel(sizes, *arrays))


@pytest.mark.parametrize("case", LONG)
def test_the_caller_gets_a_keyboard_interrupt(press, case):
    kernel, sizes, arrays = LONG[case]()
    press(kernel, sizes, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        kernel(sizes, *arrays)


def test_a_handler_that_raises_nothing_stops_nothing(press):
    (kernel, sizes, arrays), seen = covariances(gram), []
    press(kernel, sizes, lambda number, _: seen.append(number))
    np.testing.assert_array_equal(kernel(sizes, *arrays), 20)
    assert seen == [signal.SIGINT]
