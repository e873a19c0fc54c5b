"""How the solvers are compiled, cached and called."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pmde._solvers.compiler import ApartCompiler, EntryCompiler, PartCompiler, is_fixed, uncollected


@cache
def fingerprint(*folders: Path) -> str:
    """A hash of the modules in some folders, and of all else that their machine code depends on."""
    target = [numba.__version__, numba.config.CPU_NAME, numba.config.CPU_FEATURES]
    if not numba.config.CPU_NAME:
        target.append(llvm.get_host_cpu_name())
        with suppress(RuntimeError):  # not every platform tells
            target.append(llvm.get_host_cpu_features().flatten())
    paths = sorted(path for folder in folders for path in folder.glob("*.py"))
    return sha256(b"".join([str(target).encode(), *map(Path.read_bytes, paths)])).hexdigest()[:12]


def _version(function: Callable[..., Any]) -> str:
    # Numba checks only the file that defines a function for changes, not those of its callees.
    return fingerprint(Path(__file__).parent, Path(function.__code__.co_filename).parent)


def _cached(function: Callable[..., Any], name: str, **options: object) -> Any:
    """`function` for Numba, with files on disk under `name`. It must get only one signature.

    Numba numbers a name's files without a lock. So two processes that saved two signatures at once
    could leave the index of one beside the code of the other.
    """
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__qualname__, twin.__doc__ = name, function.__doc__
    return numba.njit(cache=True, **_OPTIONS, **options)(twin)


# Division by zero gives inf, as in NumPy: an exception would abort a sampler.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_PART = {"no_cpython_wrapper": True, "pipeline_class": PartCompiler, **_OPTIONS}
_INNER = {"_nrt": False, **_PART}

#: A function, called from compiled code only, that may allocate.
allocating = numba.njit(_nrt=True, **_PART)
#: A function, called from compiled code only, that neither allocates nor counts references.
inner = numba.njit(**_INNER)
#: An `inner` function that is merged into its caller.
inline = numba.njit(forceinline=True, **_INNER)
#: An `inner` function that is never merged, so that it stays out of its callers' hot loops.
apart = numba.njit(**{**_INNER, "pipeline_class": ApartCompiler})


def helper(function: Callable[..., Any]) -> Any:
    """A function for Python and compiled code alike, always called with the same types."""
    return _cached(function, f"{function.__name__}_{_version(function)}")


def only_if(*, fixed: bool, otherwise: Any = None) -> Callable[[Any], Any]:
    """Leave a compiled function out of one kind of build, where a call then gives `otherwise`.

    Its first argument must be the sizes. Each kind compiles the sooner for what it goes without.
    """

    def decorate(function: Any) -> Any:
        @intrinsic(prefer_literal=True)
        def call(typing: Any, *kinds: Any) -> Any:
            whole = types.StarArgTuple(kinds)
            if is_fixed(kinds[0]) != fixed:
                result = numba.typeof(otherwise)
                return result(whole), lambda c, b, *_: c.get_constant_generic(b, result, otherwise)
            callee = numba.typeof(function)
            signature = typing.resolve_function_type(callee, kinds, {})

            def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
                operands = cgutils.unpack_tuple(builder, arguments[0])
                return context.get_function(callee, signature)(builder, operands)

            return signature.return_type(whole), generate

        return call

    return decorate


class Kernel:
    """A compiled entry point that takes a named tuple of sizes, then arrays.

    One general build serves every size. A *fixed* build has the sizes as compile-time constants,
    which unrolls its small loops; it takes some seconds to compile and is kept on disk.

    Parameters
    ----------
    function
        The Python source of the kernel.
    arguments
        One word for each array: ``f`` or ``i`` for float64 or int64, then its number of axes.
    """

    def __init__(self, function: Callable[..., Any], arguments: str) -> None:
        self.name = function.__name__
        self.dtypes = [{"f": "float64", "i": "int64"}[word[0]] for word in arguments.split()]
        self.ndims = [int(word[1]) for word in arguments.split()]
        self._function, self.version = function, _version(function)
        self._builds: dict[tuple[int, ...] | None, Any] = {}

    def symbol(self, sizes: tuple[int, ...], fixed: bool = False) -> str:
        """The name of one build."""
        return "_".join([self.name, self.version, *map(str, sizes if fixed else ())])

    def build(self, sizes: tuple[int, ...], fixed: bool = False) -> Any:
        """Return Numba's compile result, compiling or loading it on first use."""
        key = sizes if fixed else None
        if key not in self._builds:
            constants = types.NamedTuple([types.literal(int(size)) for size in sizes], type(sizes))
            signature = (
                constants if fixed else numba.typeof(sizes),
                *(
                    types.Array(getattr(types, dtype), ndim, "C", readonly=True)
                    for dtype, ndim in zip(self.dtypes, self.ndims, strict=True)
                ),
            )
            dispatcher = _cached(
                self._function, self.symbol(sizes, fixed), nogil=True, pipeline_class=EntryCompiler
            )
            with uncollected():
                dispatcher.compile(signature)
            self._builds[key] = dispatcher
        (result,) = self._builds[key].overloads.values()
        return result

    def __call__(self, sizes: tuple[int, ...], *arrays: Any, fixed: bool = False) -> Any:
        ready = [np.ascontiguousarray(a, t) for a, t in zip(arrays, self.dtypes, strict=True)]
        if [array.ndim for array in ready] != self.ndims:
            raise TypeError(f"{self.name} takes arrays with {self.ndims} axes")
        try:
            return self.build(sizes, fixed).entry_point(sizes, *ready)
        except SystemError as error:  # how Numba reports a Ctrl-C that it meets as it returns
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise cause from None
            raise


def kernel(arguments: str) -> Callable[[Callable[..., Any]], Kernel]:
    """Decorate a function as a `Kernel`."""
    return lambda function: Kernel(function, arguments)
