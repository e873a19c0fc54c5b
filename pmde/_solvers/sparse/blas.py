"""SciPy's BLAS and LAPACK, callable from kernels that Numba can still cache."""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

LARGEST = 2**31 - 1  # sizes are passed as 32-bit integers

_BYTE, _INT = ir.IntType(8), ir.IntType(32)


def _routine(name: str, flags: str = "", *, lapack: bool = False) -> Any:
    """A routine that takes its arguments after `flags` as one tuple; LAPACK's returns `info`."""
    module = "scipy.linalg.cython_" + ("lapack" if lapack else "blas")
    llvm.add_symbol(f"pmde_{name}", get_cython_function_address(module, name))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [cgutils.alloca_once_value(builder, _BYTE(ord(flag))) for flag in flags]
        values = cgutils.unpack_tuple(builder, arguments[0])
        for kind, value in zip(signature.args[0], values, strict=True):
            if isinstance(kind, types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            else:
                target = types.int32 if isinstance(kind, types.Integer) else types.float64
                value = context.cast(builder, value, kind, target)
                pointers.append(cgutils.alloca_once_value(builder, value))
        info = cgutils.alloca_once_value(builder, _INT(0))
        pointers = [builder.bitcast(p, _BYTE.as_pointer()) for p in pointers + [info] * lapack]
        prototype = ir.FunctionType(ir.VoidType(), [p.type for p in pointers])
        function = cgutils.get_or_insert_function(builder.module, prototype, f"pmde_{name}")
        builder.call(function, pointers)
        return builder.load(info)

    return intrinsic(lambda _, arguments: (types.int32(arguments), generate))


potrf = _routine("dpotrf", "L", lapack=True)
potri = _routine("dpotri", "L", lapack=True)
getrf = _routine("dgetrf", lapack=True)
getri = _routine("dgetri", lapack=True)
trsm_transposed = _routine("dtrsm", "RLTN")
trsm = _routine("dtrsm", "RLNN")
syrk = _routine("dsyrk", "LN")
symm = _routine("dsymm", "LL")
gemm = _routine("dgemm", "NN")
gemm_transposed = _routine("dgemm", "TN")
gemm_by_transposed = _routine("dgemm", "NT")
