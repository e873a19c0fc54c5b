"""The routines for wide matrices, against NumPy."""

from typing import Annotated, NamedTuple

import numpy as np
from hypothesis import given
from oracle import assert_close, seeds

from pmde._jit import Compiled, Floats, inner
from pmde._jit.small import add, add_product, assign, clear, multiply, window


class Sizes(NamedTuple):
    rows: int
    depth: int
    columns: int


@inner
def formula(sizes, a, b, bT, work, out):
    """Leaves 2ab inside a border that it does not touch."""
    inside = window(out, 1, 1, sizes.rows, sizes.columns)
    multiply(work, a, b)
    clear(inside)
    add(inside, 0.5, work)
    add_product(inside, 3.5, a, bT.T)
    assign(work, inside)
    add(inside, -0.5, work)


@Compiled
def twice(
    sizes: Sizes,
    a: Annotated[Floats, "rows, depth"],
    b: Annotated[Floats, "depth, columns"],
    bT: Annotated[Floats, "columns, depth"],
):
    out = np.ones((sizes.rows + 2, sizes.columns + 2))
    formula(sizes, a, b, bT, np.full((sizes.rows, sizes.columns), np.nan), out)
    return out


@given(seeds)
def test_any_sizes_strides_and_zeros(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = map(int, rng.choice([1, 3, 4, 7, 8, 13, 16, 17, 64, 70, 131], 3))
    a = rng.normal(size=(rows, depth)) * (rng.random((rows, depth)) < rng.choice([0.2, 1]))
    b = rng.normal(size=(depth, columns))
    found = twice(Sizes(rows, depth, columns), a, b, b.T)
    assert_close(found, np.pad(2 * a @ b, 1, constant_values=1), 1e-13)
