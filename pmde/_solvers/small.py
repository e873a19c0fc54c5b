"""Algebra on small matrices inside compiled loops, without allocation.

NumPy's operations allocate and call BLAS, which costs far more than a 2×2 product does. These are
plain loops. A fixed build merges them into the caller, where the bounds are constants, so LLVM
unrolls them and keeps the matrices in registers.

Nothing is bounds-checked, outputs must not overlap the factors of a product, and a view does not
keep its parent alive: take views only in `inner` and `inline` functions, of their arguments.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pmde._solvers.compiler import is_fixed
from pmde._solvers.emit import INDEX, REAL, Matrix, count, routine, scaled_sum, viewer


def _packed(builder: Any, data: Any, rows: Any, columns: Any) -> Matrix:
    return Matrix(data, rows, columns, builder.mul(columns, INDEX(8)), INDEX(8))


def _row(builder: Any, store: Matrix, index: Any, rows: Any, columns: Any) -> Matrix:
    return _packed(builder, store.address(builder, index, INDEX(0)), rows, columns)


@intrinsic
def view(_: Any, store: Any, index: Any, rows: Any, columns: Any) -> Any:
    """Row `index` of `store`, read as a packed matrix."""
    return viewer("C", (store, index, rows, columns), _row)


@intrinsic(prefer_literal=True)
def local(_: Any, sizes: Any, work: Any, index: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised matrix: row `index` of `work`, or stack memory in a fixed build.

    It may have up to ``sizes.area`` entries.
    """

    def body(builder: Any, _: Any, work: Matrix, index: Any, rows: Any, columns: Any) -> Matrix:
        if not is_fixed(sizes):
            return _row(builder, work, index, rows, columns)
        area = sizes.instance_class(*(size.literal_value for size in sizes)).area
        with builder.goto_entry_block():  # Numba's own helper would fill it with zeros
            data = builder.alloca(ir.ArrayType(REAL, area))
        return _packed(builder, builder.bitcast(data, REAL.as_pointer()), rows, columns)

    return viewer("C", (sizes, work, index, rows, columns), body)


@intrinsic
def window(_: Any, a: Any, row: Any, column: Any, rows: Any, columns: Any) -> Any:
    """``a[row : row + rows, column : column + columns]``."""

    def body(builder: Any, a: Matrix, row: Any, column: Any, rows: Any, columns: Any) -> Matrix:
        return Matrix(a.address(builder, row, column), rows, columns, a.down, a.across)

    return viewer("A", (a, row, column, rows, columns), body)


@intrinsic
def natural(_: Any, index: Any) -> Any:
    """An index that is known not to be negative, which spares Numba's test for that."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.assume(builder.icmp_signed(">=", arguments[0], INDEX(0)))
        return arguments[0]

    return types.int64(types.int64), generate


def _fill(builder: Any, out: Matrix, entry: Callable[[Any, Any], Any]) -> None:
    with count(builder, out.rows) as i, count(builder, out.columns) as j:
        builder.store(entry(i, j), out.address(builder, i, j))


def _dot(builder: Any, a: Matrix, b: Matrix, i: Any, j: Any) -> Any:
    # Adding to −0 changes nothing, so LLVM drops that addition; adding to +0 does not.
    total = cgutils.alloca_once_value(builder, REAL(-0.0))
    with count(builder, a.columns) as k:
        factors = a.load(builder, i, k), b.load(builder, k, j)
        builder.store(scaled_sum(builder, builder.load(total), *factors), total)
    return builder.load(total)


def _clear(builder: Any, out: Matrix) -> None:
    _fill(builder, out, lambda i, j: REAL(0.0))


def _assign(builder: Any, out: Matrix, a: Matrix) -> None:
    _fill(builder, out, lambda i, j: a.load(builder, i, j))


def _rescale(builder: Any, out: Matrix, scale: Any) -> None:
    _fill(builder, out, lambda i, j: builder.fmul(scale, out.load(builder, i, j)))


def _add(builder: Any, out: Matrix, scale: Any, a: Matrix) -> None:
    def entry(i: Any, j: Any) -> Any:
        return scaled_sum(builder, out.load(builder, i, j), scale, a.load(builder, i, j))

    _fill(builder, out, entry)


def _multiply(builder: Any, out: Matrix, a: Matrix, b: Matrix) -> None:
    _fill(builder, out, lambda i, j: _dot(builder, a, b, i, j))


def _add_product(builder: Any, out: Matrix, scale: Any, a: Matrix, b: Matrix) -> None:
    def entry(i: Any, j: Any) -> Any:
        return scaled_sum(builder, out.load(builder, i, j), scale, _dot(builder, a, b, i, j))

    _fill(builder, out, entry)


@intrinsic
def clear(_: Any, out: Any) -> Any:
    """``out[:] = 0``."""
    return routine((out,), _clear)


@intrinsic
def assign(_: Any, out: Any, a: Any) -> Any:
    """``out[:] = a``."""
    return routine((out, a), _assign)


@intrinsic
def rescale(_: Any, out: Any, scale: Any) -> Any:
    """``out *= scale``."""
    return routine((out, types.float64), _rescale)


@intrinsic
def add(_: Any, out: Any, scale: Any, a: Any) -> Any:
    """``out += scale * a``."""
    return routine((out, types.float64, a), _add)


@intrinsic
def multiply(_: Any, out: Any, a: Any, b: Any) -> Any:
    """``out[:] = a @ b``."""
    return routine((out, a, b), _multiply)


@intrinsic
def add_product(_: Any, out: Any, scale: Any, a: Any, b: Any) -> Any:
    """``out += scale * a @ b``."""
    return routine((out, types.float64, a, b), _add_product)
