"""Algebra on small matrices inside compiled loops, without allocation.

NumPy's operations allocate and call BLAS, which costs far more than a 2×2 product does. These
emit their loops straight into the caller. In a fixed build the bounds are constants, so LLVM
unrolls the loops and keeps the matrices in registers.

Nothing is bounds-checked, outputs must not overlap the factors of a product, and a view does not
keep its parent alive: take views only in `inner` and `inline` functions, of their arguments.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from pmde._solvers.jit import is_fixed

_INDEX = ir.IntType(64)
_REAL = ir.DoubleType()
_PACKED = types.Array(types.float64, 2, "C")
_STRIDED = types.Array(types.float64, 2, "A")
_FUSE = ("contract",)


class _Matrix:
    """The fields of a two-dimensional array, as LLVM values."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder = builder
        self.data = array.data
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)

    def address(self, row: Any, column: Any) -> Any:
        builder = self.builder
        down, across = (builder.ashr(stride, _INDEX(3)) for stride in self.strides)
        offset = builder.add(builder.mul(row, down), builder.mul(column, across))
        return builder.gep(self.data, [offset], inbounds=True)

    def load(self, row: Any, column: Any) -> Any:
        return self.builder.load(self.address(row, column))


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Wrap the arrays among the arguments, and turn integer literals into constants."""
    operands = []
    for kind, value in zip(signature.args, arguments, strict=True):
        if isinstance(kind, types.Array):
            value = _Matrix(context, builder, kind, value)
        elif isinstance(kind, types.Integer):
            value = context.cast(builder, value, kind, types.int64)
        operands.append(value)
    return operands


def _emit(result: Any, kinds: tuple[Any, ...], body: Callable[..., Any]) -> Any:
    """Type an intrinsic whose body returns nothing, or a view's data, shape and strides."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = body(builder, *_operands(context, builder, signature, arguments))
        if fields is None:
            return context.get_dummy_value()
        data, shape, strides = fields
        array = context.make_array(result)(context, builder)
        populate_array(array, data, shape, strides, _INDEX(8), meminfo=None)
        return array._getvalue()

    return result(*kinds), generate


@contextmanager
def _count(builder: Any, stop: Any) -> Iterator[Any]:
    """A loop that LLVM unrolls fully or leaves alone: a few turns do not repay vector set-up."""
    with cgutils.for_range(builder, stop) as loop:
        yield loop.index
        latch = builder.basic_block
    module = builder.module
    hints = [
        module.add_metadata(["llvm.loop.unroll.runtime.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)]),
    ]
    identity = ir.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, *hints)
    latch.terminator.set_metadata("llvm.loop", identity)


def _fill(builder: Any, out: _Matrix, entry: Callable[[Any, Any], Any]) -> None:
    with _count(builder, out.rows) as i, _count(builder, out.columns) as j:
        builder.store(entry(i, j), out.address(i, j))


def _dot(builder: Any, a: _Matrix, b: _Matrix, i: Any, j: Any) -> Any:
    # Adding to −0 changes nothing, so LLVM drops that addition; adding to +0 does not.
    total = cgutils.alloca_once_value(builder, _REAL(-0.0))
    with _count(builder, a.columns) as k:
        term = builder.fmul(a.load(i, k), b.load(k, j), flags=_FUSE)
        builder.store(builder.fadd(builder.load(total), term, flags=_FUSE), total)
    return builder.load(total)


def _scaled_sum(builder: Any, base: Any, scale: Any, term: Any) -> Any:
    return builder.fadd(base, builder.fmul(scale, term, flags=_FUSE), flags=_FUSE)


def _packed(builder: Any, data: Any, rows: Any, columns: Any) -> Any:
    return data, [rows, columns], [builder.mul(columns, _INDEX(8)), _INDEX(8)]


@intrinsic
def view(_: Any, store: Any, index: Any, rows: Any, columns: Any) -> Any:
    """Row `index` of `store`, read as a packed matrix."""

    def body(builder: Any, store: _Matrix, index: Any, rows: Any, columns: Any) -> Any:
        return _packed(builder, store.address(index, _INDEX(0)), rows, columns)

    return _emit(_PACKED, (store, index, rows, columns), body)


@intrinsic(prefer_literal=True)
def local(_: Any, sizes: Any, work: Any, index: Any, rows: Any, columns: Any) -> Any:
    """An uninitialised matrix: row `index` of `work`, or stack memory in a fixed build.

    Neither side may exceed twice the sum of `sizes`.
    """

    def body(builder: Any, _: Any, work: _Matrix, index: Any, rows: Any, columns: Any) -> Any:
        if is_fixed(sizes):
            side = 2 * sum(size.literal_value for size in sizes)
            with builder.goto_entry_block():  # Numba's own helper would fill it with zeros
                data = builder.alloca(ir.ArrayType(_REAL, side * side))
            return _packed(builder, builder.bitcast(data, _REAL.as_pointer()), rows, columns)
        return _packed(builder, work.address(index, _INDEX(0)), rows, columns)

    return _emit(_PACKED, (sizes, work, index, rows, columns), body)


@intrinsic
def window(_: Any, a: Any, row: Any, column: Any, rows: Any, columns: Any) -> Any:
    """``a[row : row + rows, column : column + columns]``."""

    def body(builder: Any, a: _Matrix, row: Any, column: Any, rows: Any, columns: Any) -> Any:
        return a.address(row, column), [rows, columns], a.strides

    return _emit(_STRIDED, (a, row, column, rows, columns), body)


@intrinsic
def natural(_: Any, index: Any) -> Any:
    """An index that is known not to be negative, which spares Numba's test for that."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.assume(builder.icmp_signed(">=", arguments[0], _INDEX(0)))
        return arguments[0]

    return types.int64(types.int64), generate


@intrinsic
def clear(_: Any, out: Any) -> Any:
    """``out[:] = 0``."""
    return _emit(types.none, (out,), lambda b, out: _fill(b, out, lambda i, j: _REAL(0.0)))


@intrinsic
def assign(_: Any, out: Any, a: Any) -> Any:
    """``out[:] = a``."""
    return _emit(types.none, (out, a), lambda builder, out, a: _fill(builder, out, a.load))


@intrinsic
def rescale(_: Any, out: Any, scale: Any) -> Any:
    """``out *= scale``."""

    def body(builder: Any, out: _Matrix, scale: Any) -> None:
        _fill(builder, out, lambda i, j: builder.fmul(scale, out.load(i, j)))

    return _emit(types.none, (out, types.float64), body)


@intrinsic
def add(_: Any, out: Any, scale: Any, a: Any) -> Any:
    """``out += scale * a``."""

    def body(builder: Any, out: _Matrix, scale: Any, a: _Matrix) -> None:
        _fill(builder, out, lambda i, j: _scaled_sum(builder, out.load(i, j), scale, a.load(i, j)))

    return _emit(types.none, (out, types.float64, a), body)


@intrinsic
def multiply(_: Any, out: Any, a: Any, b: Any) -> Any:
    """``out[:] = a @ b``."""

    def body(builder: Any, out: _Matrix, a: _Matrix, b: _Matrix) -> None:
        _fill(builder, out, lambda i, j: _dot(builder, a, b, i, j))

    return _emit(types.none, (out, a, b), body)


@intrinsic
def add_product(_: Any, out: Any, scale: Any, a: Any, b: Any) -> Any:
    """``out += scale * a @ b``."""

    def body(builder: Any, out: _Matrix, scale: Any, a: _Matrix, b: _Matrix) -> None:
        def entry(i: Any, j: Any) -> Any:
            return _scaled_sum(builder, out.load(i, j), scale, _dot(builder, a, b, i, j))

        _fill(builder, out, entry)

    return _emit(types.none, (out, types.float64, a, b), body)


def _by_vectors(builder: Any, matrix: _Matrix, x: Any, body: Callable[..., None]) -> None:
    """Run `body` on four entries at a time, then two, of a packed matrix of even size.

    Numba does not vectorise unrolled code, and power series are most of an uneven step's cost.
    `body` receives a function that points to the current entries in a row, and x in every lane.
    """
    size = builder.mul(matrix.rows, matrix.columns)
    fours = builder.ashr(size, _INDEX(2))
    twos = builder.and_(builder.ashr(size, _INDEX(1)), _INDEX(1))
    for lanes, count, start in ((4, fours, _INDEX(0)), (2, twos, builder.shl(fours, _INDEX(2)))):
        vector = ir.VectorType(_REAL, lanes)
        xs = vector(None)
        for lane in range(lanes):
            xs = builder.insert_element(xs, x, _INDEX(lane))
        with _count(builder, count) as i:
            offset = builder.add(start, builder.mul(i, _INDEX(lanes)))

            def point(row: Any, offset: Any = offset, vector: Any = vector) -> Any:
                return builder.bitcast(builder.gep(row, [offset]), vector.as_pointer())

            body(point, xs)


@contextmanager
def _powers(builder: Any, table: _Matrix, first: Any, terms: Any, x: Any) -> Iterator[Any]:
    """Loop over the terms in fours, as independent chains, giving each one's row and power."""
    square = builder.fmul(x, x)
    fourth = builder.fmul(square, square)
    starts = x, square, builder.fmul(square, x), fourth
    powers = [cgutils.alloca_once_value(builder, power) for power in starts]
    with _count(builder, builder.ashr(terms, _INDEX(2))) as group:
        row = builder.add(first, builder.shl(group, _INDEX(2)))
        yield [
            (table.address(builder.add(row, _INDEX(j)), _INDEX(0)), builder.load(power))
            for j, power in enumerate(powers)
        ]
        for power in powers:
            builder.store(builder.fmul(builder.load(power), fourth), power)


@intrinsic
def sum_series(_: Any, out: Any, table: Any, first: Any, terms: Any, x: Any) -> Any:
    """``out[:] = Σ x**(j + 1) * table[first + j]`` over `terms`, a multiple of four."""

    def body(builder: Any, out: _Matrix, table: _Matrix, first: Any, terms: Any, x: Any) -> None:
        def entries(point: Any, xs: Any) -> None:
            totals = [cgutils.alloca_once_value(builder, xs.type(None)) for _ in range(4)]
            with _powers(builder, table, first, terms, xs) as group:
                for total, (row, power) in zip(totals, group, strict=True):
                    term = builder.load(point(row), align=8)
                    builder.store(_scaled_sum(builder, builder.load(total), power, term), total)
            a, b, c, d = map(builder.load, totals)
            total = builder.fadd(builder.fadd(d, c), builder.fadd(b, a))
            builder.store(total, point(out.data), align=8)

        _by_vectors(builder, out, x, entries)

    return _emit(types.none, (out, table, first, terms, x), body)


@intrinsic
def spread_series(_: Any, g: Any, table: Any, first: Any, terms: Any, x: Any) -> Any:
    """``table[first + j] += x**(j + 1) * g``: the reverse of `sum_series`."""

    def body(builder: Any, g: _Matrix, table: _Matrix, first: Any, terms: Any, x: Any) -> None:
        def entries(point: Any, xs: Any) -> None:
            share = builder.load(point(g.data), align=8)
            with _powers(builder, table, first, terms, xs) as group:
                for row, power in group:
                    total = _scaled_sum(builder, builder.load(point(row), align=8), power, share)
                    builder.store(total, point(row), align=8)

        _by_vectors(builder, g, x, entries)

    return _emit(types.none, (g, table, first, terms, x), body)
