"""A compiled kernel as a PyTensor Op."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import llvmlite.binding as llvm
import numpy as np
import pytensor.tensor as pt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.extending import intrinsic
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pmde._jit import Kernel, mode
from pmde._jit.cache import fingerprint
from pmde._jit.records import Record, numba_type


def link(kernel: Kernel, sizes: tuple[int, ...], fixed: bool = False) -> Dispatcher:
    """Return a Numba intrinsic that calls `kernel` on a tuple of arrays.

    An ordinary call would copy the kernel into the caller and optimise it again, for every model
    and at every level of PyTensor's wrappers. This one goes through a named symbol.
    """
    build = kernel.build(sizes, fixed)
    signature = build.signature
    symbol = f"pmde_{kernel.symbol(sizes, fixed)}"
    llvm.add_symbol(symbol, build.library.get_pointer_to_function(build.fndesc.llvm_func_name))

    def generate(
        context: BaseContext, builder: ir.IRBuilder, call: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        def join(record: Record, fields: Iterator[ir.Value]) -> ir.Value:
            return context.make_tuple(builder, numba_type(record), list(fields))

        constants = [context.get_constant(types.int64, size) for size in sizes]
        arrays, copies = [], []
        for kind, array in zip(
            call.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True
        ):
            if kind.layout != "C":
                packed = kind.copy(layout="C", readonly=False)
                array = context.compile_internal(builder, lambda a: a.copy(), packed(kind), [array])
                copies.append((packed, array))
            arrays.append(array)
        first = context.make_tuple(builder, signature.args[0], constants)
        operands = [first, *kernel.group(arrays, join)]
        convention, returns = context.call_conv, signature.return_type
        function = cgutils.get_or_insert_function(
            builder.module, convention.get_function_type(returns, signature.args), symbol
        )
        status, result = convention.call_function(
            builder, function, returns, signature.args, operands
        )
        for copy in copies:
            context.nrt.decref(builder, *copy)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return intrinsic(lambda _, arrays: (signature.return_type(arrays), generate))


class KernelOp(Op):
    """Calls `kernel` with fixed sizes. Subclasses give the results' types and the gradient."""

    __props__: tuple[str, ...] = ("sizes",)
    kernel: ClassVar[Kernel]
    #: One word for each result, as for the kernel's arguments.
    results: ClassVar[str]
    #: The results that have the shape of an argument, by their positions.
    like: ClassVar[dict[int, int]] = {}

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self.sizes = sizes
        super().__init__()

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, *arrays: Variable | np.ndarray) -> Apply:
        inputs = [
            pt.as_tensor(array, ndim=ndim).astype(dtype)
            for array, ndim, dtype in zip(
                arrays, self.kernel.ndims, self.kernel.dtypes, strict=True
            )
        ]
        outputs = [
            pt.tensor(dtype="float64" if word[0] == "f" else "int64", shape=(None,) * int(word[1]))
            for word in self.results.split()
        ]
        for result, argument in self.like.items():
            outputs[result] = inputs[argument].type()
        return Apply(self, inputs, outputs)

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[object]]
    ) -> None:
        for cell, result in zip(outputs, self.kernel(self.sizes, *inputs), strict=True):
            cell[0] = result

    def native(self) -> Callable[..., object]:
        """The function that Numba compiles for this Op."""
        call = link(self.kernel, self.sizes)
        if len(self.results.split()) == 1:
            return lambda *arrays: call(arrays)[0]
        return lambda *arrays: call(arrays)

    def gradients(self, inputs: Sequence[Variable], known: dict[int, Variable]) -> list[Variable]:
        """The result of `pullback` from the gradients at some positions. The rest are data."""
        return [
            pt.specify_shape(known[i], x.type.shape)
            if i in known
            else grad_not_implemented(self, i, x)
            for i, x in enumerate(inputs)
        ]


def is_used(cotangent: Variable) -> bool:
    """Whether the cost depends on the output that `cotangent` belongs to."""
    return not isinstance(cotangent.type, DisconnectedType)


def _compile(op: KernelOp, node: Apply, **kwargs: object) -> tuple[Dispatcher, int]:
    body = op.native()
    body.__name__ = op.kernel.name
    # PyTensor's cache key knows nothing of an Op's code, so this number stands in for it.
    return numba_njit(body), int(fingerprint(Path(__file__).parent) + op.kernel.version, 16)


if not mode.CHECKED:  # in which PyTensor falls back on `perform`
    register_funcify_default_op_cache_key(KernelOp)(_compile)
