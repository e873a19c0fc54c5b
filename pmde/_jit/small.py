"""Algebra on small matrices inside compiled loops, without allocation.

NumPy's operations allocate and call BLAS, which costs far more than a 2×2 product does. These are
plain loops. A fixed build merges them into the caller, where the bounds are constants, so LLVM
unrolls them and keeps the matrices in registers.

Only the checked mode checks bounds. Outputs must not overlap the factors of a product, and a view
does not keep its parent alive: take views only in `inner` and `inline` functions, of their
arguments.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from pmde._jit import checked_algebra, wide
from pmde._jit.checked import checked_as
from pmde._jit.emit import INDEX, REAL, Matrix, Typed, count, routine, scaled_sum, viewer
from pmde._jit.records import is_fixed


def _packed(builder: ir.IRBuilder, data: ir.Value, rows: ir.Value, columns: ir.Value) -> Matrix:
    return Matrix(data, rows, columns, builder.mul(columns, INDEX(8)), INDEX(8))


def _row(
    builder: ir.IRBuilder, store: Matrix, index: ir.Value, rows: ir.Value, columns: ir.Value
) -> Matrix:
    return _packed(builder, store.address(builder, index, INDEX(0)), rows, columns)


@checked_as(checked_algebra.view)
@intrinsic
def view(
    _: Context,
    store: types.Array,
    index: types.Integer,
    rows: types.Integer,
    columns: types.Integer,
) -> Typed:
    """Row `index` of `store`, read as a packed matrix."""
    return viewer("C", (store, index, rows, columns), _row)


@checked_as(checked_algebra.local)
@intrinsic(prefer_literal=True)
def local(
    _: Context,
    sizes: types.BaseTuple,
    work: types.Array,
    name: types.IntEnumMember,
    rows: types.Integer,
    columns: types.Integer,
) -> Typed:
    """An uninitialised matrix: the row `name` of `work`, or stack memory in a fixed build.

    `name` belongs to a `Workspace`. The matrix may have up to ``sizes.area`` entries.
    """

    def body(
        builder: ir.IRBuilder,
        _: ir.Value,
        work: Matrix,
        index: ir.Value,
        rows: ir.Value,
        columns: ir.Value,
    ) -> Matrix:
        if not is_fixed(sizes):
            return _row(builder, work, index, rows, columns)
        area = sizes.instance_class(*(size.literal_value for size in sizes)).area
        with builder.goto_entry_block():  # Numba's own helper would fill it with zeros
            data = builder.alloca(ir.ArrayType(REAL, area))
        return _packed(builder, builder.bitcast(data, REAL.as_pointer()), rows, columns)

    return viewer("C", (sizes, work, name, rows, columns), body)


@checked_as(checked_algebra.window)
@intrinsic
def window(
    _: Context,
    a: types.Array,
    row: types.Integer,
    column: types.Integer,
    rows: types.Integer,
    columns: types.Integer,
) -> Typed:
    """``a[row : row + rows, column : column + columns]``."""

    def body(
        builder: ir.IRBuilder,
        a: Matrix,
        row: ir.Value,
        column: ir.Value,
        rows: ir.Value,
        columns: ir.Value,
    ) -> Matrix:
        return Matrix(a.address(builder, row, column), rows, columns, a.down, a.across)

    return viewer("A", (a, row, column, rows, columns), body)


@checked_as(checked_algebra.natural)
@intrinsic
def natural(_: Context, index: types.Integer) -> Typed:
    """An index that is known not to be negative, which spares Numba's test for that."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        builder.assume(builder.icmp_signed(">=", arguments[0], INDEX(0)))
        return arguments[0]

    return types.int64(types.int64), generate


def _fill(
    builder: ir.IRBuilder, out: Matrix, entry: Callable[[ir.Value, ir.Value], ir.Value]
) -> None:
    with count(builder, out.rows) as i, count(builder, out.columns) as j:
        builder.store(entry(i, j), out.address(builder, i, j))


def _dot(builder: ir.IRBuilder, a: Matrix, b: Matrix, i: ir.Value, j: ir.Value) -> ir.Value:
    # Adding to −0 changes nothing, so LLVM drops that addition; adding to +0 does not.
    total = cgutils.alloca_once_value(builder, REAL(-0.0))
    with count(builder, a.columns) as k:
        factors = a.load(builder, i, k), b.load(builder, k, j)
        builder.store(scaled_sum(builder, builder.load(total), *factors), total)
    return builder.load(total)


@wide.for_wide(wide.clear)
def _clear(builder: ir.IRBuilder, out: Matrix) -> None:
    _fill(builder, out, lambda i, j: REAL(0.0))


@wide.for_wide(wide.assign)
def _assign(builder: ir.IRBuilder, out: Matrix, a: Matrix) -> None:
    _fill(builder, out, lambda i, j: a.load(builder, i, j))


def _rescale(builder: ir.IRBuilder, out: Matrix, scale: ir.Value) -> None:
    _fill(builder, out, lambda i, j: builder.fmul(scale, out.load(builder, i, j)))


@wide.for_wide(wide.add)
def _add(builder: ir.IRBuilder, out: Matrix, scale: ir.Value, a: Matrix) -> None:
    def entry(i: ir.Value, j: ir.Value) -> ir.Value:
        return scaled_sum(builder, out.load(builder, i, j), scale, a.load(builder, i, j))

    _fill(builder, out, entry)


@wide.for_wide(wide.multiply)
def _multiply(builder: ir.IRBuilder, out: Matrix, a: Matrix, b: Matrix) -> None:
    _fill(builder, out, lambda i, j: _dot(builder, a, b, i, j))


@wide.for_wide(wide.add_product)
def _add_product(builder: ir.IRBuilder, out: Matrix, scale: ir.Value, a: Matrix, b: Matrix) -> None:
    def entry(i: ir.Value, j: ir.Value) -> ir.Value:
        return scaled_sum(builder, out.load(builder, i, j), scale, _dot(builder, a, b, i, j))

    _fill(builder, out, entry)


@checked_as(checked_algebra.clear)
@intrinsic
def clear(_: Context, out: types.Array) -> Typed:
    """``out[:] = 0``."""
    return routine((out,), _clear)


@checked_as(checked_algebra.assign)
@intrinsic
def assign(_: Context, out: types.Array, a: types.Array) -> Typed:
    """``out[:] = a``."""
    return routine((out, a), _assign)


@checked_as(checked_algebra.rescale)
@intrinsic
def rescale(_: Context, out: types.Array, scale: types.Float) -> Typed:
    """``out *= scale``."""
    return routine((out, types.float64), _rescale)


@checked_as(checked_algebra.add)
@intrinsic
def add(_: Context, out: types.Array, scale: types.Float, a: types.Array) -> Typed:
    """``out += scale * a``."""
    return routine((out, types.float64, a), _add)


@checked_as(checked_algebra.multiply)
@intrinsic
def multiply(_: Context, out: types.Array, a: types.Array, b: types.Array) -> Typed:
    """``out[:] = a @ b``."""
    return routine((out, a, b), _multiply)


@checked_as(checked_algebra.add_product)
@intrinsic
def add_product(
    _: Context, out: types.Array, scale: types.Float, a: types.Array, b: types.Array
) -> Typed:
    """``out += scale * a @ b``."""
    return routine((out, types.float64, a, b), _add_product)
