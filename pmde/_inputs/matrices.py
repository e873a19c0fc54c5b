"""Reading the matrices of a state-space model: which axes are states, and which is the unit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.values import Value, check_deviation, read_value

#: Gives a value's data with a leading unit axis, of length 1 if the units share it. The second
#: argument says whether the value's own first axis is the unit.
Bind = Callable[[Value, bool], Any]


class Entries(NamedTuple):
    """Some entries of a matrix; `data` is (1 or units, entries)."""

    rows: np.ndarray
    columns: np.ndarray
    data: Any


class _Part(NamedTuple):
    positions: np.ndarray  # flat positions in the array as it was written
    value: Value
    per_unit: bool


@dataclass(frozen=True)
class Table:
    """An argument whose unit axis is set aside, leaving `shape`."""

    name: str
    shape: tuple[int, ...]
    parts: list[_Part]

    def refuse(self, wanted: str) -> ValueError:
        """The error for a wrong shape."""
        return ValueError(
            f"{self.name} must be {wanted}, but has shape {self.shape}. A list lays out state "
            "axes, and each of its entries may have one value per unit; an array has its matrix "
            "axes last and may lead with a unit axis."
        )

    def matrix(self, columns: int, bind: Bind) -> list[Entries]:
        """The entries, filled in row by row."""
        return [
            Entries(*np.divmod(index, columns), bind(value, per_unit).reshape((-1, len(index))))
            for index, value, per_unit in self.parts
        ]

    def column(self, size: int, bind: Bind) -> list[Entries]:
        """A vector of `size` entries; a scalar is repeated."""
        entries = self.matrix(1, bind)
        if self.shape == ():
            return [entries[0]._replace(rows=np.array([i])) for i in range(size)]
        return entries


def _read_list(name: str, raw: list[Any] | tuple[Any, ...]) -> Table:
    nested = [isinstance(row, list | tuple) for row in raw]
    shape = (len(raw), len(raw[0])) if any(nested[:1]) else (len(raw),)
    if 0 in shape or (any(nested) and not (all(nested) and len({len(row) for row in raw}) == 1)):
        raise ValueError(f"{name} has empty rows or rows of unequal lengths. Make it rectangular.")
    parts = []
    for i, position in enumerate(np.ndindex(shape)):
        entry = raw[position[0]][position[1]] if len(shape) == 2 else raw[position[0]]
        value = read_value(name + "".join(f"[{j}]" for j in position), entry)
        if value.ndim > 1 or isinstance(entry, list | tuple):
            raise ValueError(
                f"{value.name} must be a number, a scalar variable or an array of one value per "
                f"unit, but has shape {value.shape}. To lead with a unit axis, pass one array."
            )
        parts.append(_Part(np.array([i]), value, value.ndim == 1))
    return Table(name, shape, parts)


def read_table(name: str, raw: Any, axes: int, *, single: bool = False) -> Table:
    """Read an argument of up to `axes` axes; an array with one more leads with the unit.

    With `single` the argument has one entry, so a vector is one value per unit.
    """
    if isinstance(raw, list | tuple):
        scalars = all(not isinstance(x, list | tuple) and getattr(x, "ndim", 0) == 0 for x in raw)
        if not (single and scalars and len(raw) > 1):
            return _read_list(name, raw)
    value = read_value(name, raw)
    per_unit = value.ndim > axes or (single and value.ndim == 1)
    shape = value.shape[1:] if per_unit else value.shape
    table = Table(name, shape, [_Part(np.arange(np.prod(shape, dtype=int)), value, per_unit)])
    if len(shape) > axes or 0 in value.shape:
        raise table.refuse(["a scalar", "a vector", "a matrix"][axes] + " for each unit")
    return table


def read_vector(name: str, raw: Any, size: int, of: str) -> Table:
    """Read a scalar, or one value for each of `size` states or outputs."""
    table = read_table(name, raw, 1, single=size == 1)
    if table.shape not in [(), (size,)]:
        raise table.refuse(f"a scalar or one value for each of the {size} {of}")
    return table


@dataclass(frozen=True)
class Factor:
    """A square root G of the covariance GGᵀ of `size` states."""

    table: Table
    size: int

    @classmethod
    def read(cls, name: str, raw: Any, size: int) -> "Factor":
        """Read a scalar, a diagonal or a matrix."""
        table = read_table(name, raw, 2, single=size == 1)
        if table.shape[:1] not in [(), (size,)]:
            raise table.refuse(f"a scalar, a diagonal of {size} or a factor with {size} rows")
        if len(table.shape) < 2:
            for part in table.parts:
                check_deviation(part.value)
        return cls(table, size)

    def entries(self, bind: Bind) -> list[Entries]:
        """The entries of G."""
        if len(self.table.shape) == 2:
            return self.table.matrix(self.table.shape[1], bind)
        return [part._replace(columns=part.rows) for part in self.table.column(self.size, bind)]


def entry(row: int, column: int, data: Any) -> Entries:
    """One entry, from a number or from a vector over units."""
    data = data[:, None] if is_symbolic(data) else np.reshape(data, (-1, 1)).astype(float)
    return Entries(np.array([row]), np.array([column]), data)


def identity(size: int) -> list[Entries]:
    """The entries of an identity matrix."""
    return [Entries(np.arange(size), np.arange(size), np.ones((1, size)))]
