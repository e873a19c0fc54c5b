"""Writing loops over small matrices in LLVM's intermediate code, as Numba intrinsics.

An intrinsic's `body` receives a builder, a `Matrix` for each array, and a value for each number.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pmde._solvers.compiler import ROUTINE, Part

INDEX = ir.IntType(64)
REAL = ir.DoubleType()
FUSE = ("contract",)

# Where Numba's record of an array has each field of a `Matrix`.
_PLACES = 4, (5, 0), (5, 1), (6, 0), (6, 1)


class Matrix(NamedTuple):
    """A two-dimensional array of float64."""

    data: Any
    rows: Any
    columns: Any
    down: Any  # the strides, in bytes
    across: Any

    def address(self, builder: Any, row: Any, column: Any) -> Any:
        """A pointer to one entry."""
        offset = builder.add(builder.mul(row, self.down), builder.mul(column, self.across))
        return builder.gep(self.data, [offset], inbounds=True, source_etype=ir.IntType(8))

    def load(self, builder: Any, row: Any, column: Any) -> Any:
        """One entry."""
        return builder.load(self.address(builder, row, column))


def _operands(context: Any, builder: Any, kinds: Any, arguments: Any) -> list[Any]:
    operands = []
    for kind, value in zip(kinds, arguments, strict=True):
        if isinstance(kind, types.Array):
            value = Matrix(*(builder.extract_value(value, place) for place in _PLACES))
        elif isinstance(kind, types.Integer):
            value = context.cast(builder, value, kind, types.int64)
        operands.append(value)
    return operands


def viewer(layout: str, kinds: tuple[Any, ...], body: Callable[..., Matrix]) -> Any:
    """Type an intrinsic whose body returns a `Matrix`, which owns nothing."""
    result = types.Array(types.float64, 2, layout)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix = body(builder, *_operands(context, builder, signature.args, arguments))
        array = builder.insert_value(context.get_value_type(result)(None), INDEX(8), 3)
        array = builder.insert_value(array, builder.mul(matrix.rows, matrix.columns), 2)
        for value, place in zip(matrix, _PLACES, strict=True):
            array = builder.insert_value(array, value, place)
        return array

    return result(*kinds), generate


def routine(kinds: tuple[Any, ...], body: Callable[..., None]) -> Any:
    """Type an intrinsic that calls `body`, which is emitted once however many use it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _operands(context, builder, signature.args, arguments)
        groups = [x if isinstance(x, Matrix) else [x] for x in operands]
        parameters = tuple(tuple(value.type for value in group) for group in groups)
        library, callee = _define(context.codegen(), body, parameters)
        context.add_linking_libs([library])
        function = cgutils.get_or_insert_function(builder.module, callee.ftype, callee.name)
        builder.call(function, [value for group in groups for value in group])
        return context.get_dummy_value()

    return types.none(*kinds), generate


@cache
def _define(codegen: Any, body: Callable[..., None], parameters: Any) -> tuple[Part, Any]:
    library = Part(codegen, ROUTINE + body.__name__)
    module = library.create_ir_module(library.name)
    flat = [kind for group in parameters for kind in group]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), flat), library.name)
    builder, arguments = ir.IRBuilder(function.append_basic_block("entry")), iter(function.args)
    groups = [[next(arguments) for _ in group] for group in parameters]
    body(builder, *(Matrix(*group) if len(group) > 1 else group[0] for group in groups))
    builder.ret_void()
    library.add_ir_module(module)
    return library, function


@contextmanager
def count(builder: Any, stop: Any) -> Iterator[Any]:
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


def scaled_sum(builder: Any, base: Any, scale: Any, term: Any) -> Any:
    """``base + scale * term``, fused where the processor can."""
    return builder.fadd(base, builder.fmul(scale, term, flags=FUSE), flags=FUSE)
