"""pmde's own objects in arithmetic with arrays and variables."""

from collections.abc import Callable
from functools import wraps

import xarray as xr
from pytensor.tensor import TensorVariable
from pytensor.xtensor.type import XTensorVariable


class Operand:
    """An object that does its own arithmetic, even with an array or a variable on its left."""

    __array_ufunc__ = None
    __pandas_priority__ = 5000


def _giving_way(method: Callable[..., object]) -> Callable[..., object]:
    @wraps(method)
    def operation(self: object, other: object) -> object:
        return NotImplemented if isinstance(other, Operand) else method(self, other)

    return operation


# These have no such setting: on the left, they would take an operand for data.
for _kind in (xr.DataArray, xr.Variable, XTensorVariable):
    for _name in ("__add__", "__sub__", "__mul__", "__truediv__", "__pow__"):
        setattr(_kind, _name, _giving_way(getattr(_kind, _name)))
TensorVariable.__truediv__ = _giving_way(TensorVariable.__truediv__)
