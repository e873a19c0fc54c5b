"""The checked mode: compiled functions run as the Python that they are written in.

NumPy then checks every index. Each intrinsic has a Python stand-in that checks its own operands,
declared shapes are enforced, and uninitialised memory is NaN. Nothing is compiled, and a debugger
can step through a kernel.
"""

from collections.abc import Callable
from functools import cache
from inspect import signature
from types import FunctionType, ModuleType, SimpleNamespace
from typing import cast

import numpy as np
from numba import types
from numba.extending import is_jitted
from numpy.typing import DTypeLike

from pmde._jit.records import check_shapes, declared

_stand_ins: dict[int, Callable[..., object]] = {}
_namespaces: dict[int, dict[str, object]] = {}


class Constant(int):
    """One of the sizes of a fixed build."""


def checked_as[F](python: Callable[..., object]) -> Callable[[F], F]:
    """Give an intrinsic the function that stands in for it."""

    def register(intrinsic: F) -> F:
        _stand_ins[id(intrinsic)] = python
        return intrinsic

    return register


def _empty(shape: int | tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    poison = np.iinfo(np.dtype(dtype).name).max if np.issubdtype(dtype, np.integer) else np.nan
    return np.full(shape, poison, dtype)


_NUMPY = SimpleNamespace(
    **vars(np) | {"empty": _empty, "empty_like": lambda x: _empty(x.shape, x.dtype)}
)


def _stand_in(value: object) -> object:
    if value is np:
        return _NUMPY
    if isinstance(value, ModuleType) and value.__name__.startswith("pmde."):
        return SimpleNamespace(**_namespace(vars(value)))
    if isinstance(value, types.ExternalFunction):  # Ctrl-C and hints for paging: Python needs none
        return lambda *_: 0
    if is_jitted(value):
        return interpreted(cast(Callable[..., object], value))
    return _stand_ins.get(id(value), value)


def _namespace(names: dict[str, object]) -> dict[str, object]:
    """A module's globals, with all that is compiled replaced."""
    if id(names) not in _namespaces:
        _namespaces[id(names)] = own = dict(names)
        own |= {name: _stand_in(value) for name, value in names.items()}
    return _namespaces[id(names)]


@cache
def interpreted(function: Callable[..., object]) -> Callable[..., object]:
    """`function`, compiled or not, with all that it calls as checked Python."""
    source = cast(FunctionType, getattr(function, "py_func", function))
    namespace = _namespace(source.__globals__)
    python = FunctionType(source.__code__, namespace, None, source.__defaults__, source.__closure__)
    arguments = [declared(x.name, x.annotation) for x in signature(source).parameters.values()]

    def call(*values: object) -> object:
        pairs = zip(arguments, values, strict=True)
        check_shapes(source.__name__, [(argument, x) for argument, x in pairs if argument])
        return python(*values)

    return call if any(getattr(argument, "fields", argument) for argument in arguments) else python
