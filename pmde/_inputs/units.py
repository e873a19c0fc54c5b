"""Matching the rows' unit labels to coefficients that have one value per unit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pmde._inputs.arrays import is_symbolic, list_rows, read_column
from pmde._inputs.values import Value


def model_coords() -> dict[str, pd.Index]:
    """The coordinates of the current model, if there is one."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        return {}
    return {
        dim: pd.Index(range(int(model.dim_lengths[dim].eval())) if labels is None else labels)
        for dim, labels in model.coords.items()
    }


def read_labels(raw: Any, rows: int) -> pd.Index:
    """Read the `unit` argument; a scalar stands for every row."""
    if pd.api.types.is_scalar(raw):
        return read_column("unit", [raw]).repeat(rows)
    column = read_column("unit", np.array(raw, dtype=object) if isinstance(raw, list) else raw)
    if len(column) != rows:
        raise ValueError(
            f"unit has {len(column)} rows for {rows} times, so row {min(len(column), rows)} has no "
            "partner. Give one label for each row."
        )
    return column.infer_objects()


def _is_positional(value: Value) -> bool:
    return value.labels is None and value.shape[0] > 1


def _order(column: pd.Index, values: list[Value], coords: dict[str, pd.Index]) -> pd.Index:
    """The units' order when no `unit_dim` states it."""
    positional = [value for value in values if _is_positional(value)]
    if isinstance(column, pd.CategoricalIndex):
        labels = column.categories
    elif not positional:
        return pd.Index(column.factorize(sort=True)[1])
    else:
        value, size = positional[0], positional[0].shape[0]
        labels = pd.RangeIndex(size)
        if column.dtype.kind not in "iu" or not column.isin(labels).all():
            raise ValueError(
                "unit has labels such as "
                f"{column[~column.isin(labels)].tolist()[:1] or column[0]}, which do not say "
                f"which of the {size} values of {value.name} each unit takes. Pass unit_dim=, a "
                f"Series indexed by unit, a Categorical, or codes 0 to {size - 1}."
            )
    if any(is_symbolic(value.data) for value in positional):
        for dim, other in coords.items():
            if len(other) == len(labels) and other.isin(labels).all() and not other.equals(labels):
                raise ValueError(
                    f"unit orders its labels differently from the model's coordinate {dim!r}, so "
                    f"{positional[0].name} could be matched either way. Pass unit_dim={dim!r}."
                )
    return labels


@dataclass(frozen=True, eq=False)
class Units:
    """The units in the solver's order. `labels` is None for one unnamed series."""

    labels: pd.Index | None = None
    dim: str | None = None
    used: np.ndarray | None = None  # which units have rows

    @classmethod
    def read(
        cls, column: pd.Index | None, dim: str | None, values: list[Value], coords: dict[str, Any]
    ) -> "Units":
        """Settle the order from the rows' labels and the per-unit `values`."""
        if column is None:
            if dim is not None:
                raise ValueError("unit_dim is given without unit. Pass one label for each row.")
            return cls()
        if dim is not None and dim not in coords:
            raise ValueError(
                f"unit_dim={dim!r} is not a coordinate of the current model, which has "
                f"{list(coords)}. Add it, as in pm.Model(coords={{{dim!r}: labels}})."
            )
        labels = _order(column, values, coords) if dim is None else coords[dim]
        if not labels.is_unique:
            raise ValueError(f"unit_dim={dim!r} repeats labels. List each unit once.")
        codes = cls(labels, dim, np.ones(len(labels), bool)).codes(column)
        return cls(labels, dim, np.bincount(codes, minlength=len(labels)) > 0)

    def __len__(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    def codes(self, column: pd.Index) -> np.ndarray:
        """The position of each label."""
        assert self.labels is not None and self.used is not None
        codes = self.labels.get_indexer(column)
        unknown = (codes < 0) | ~self.used[codes]
        if unknown.any():
            raise ValueError(
                f"unit has the unknown label {column[unknown].tolist()[0]!r} in "
                f"{list_rows(unknown)}; the known ones start "
                f"{self.labels[self.used][:5].tolist()}. Check its spelling and type. For a new "
                "unit, use simulate."
            )
        return codes

    def name(self, code: int) -> str:
        """A unit as the end of a clause."""
        return "" if self.labels is None else f" for unit {self.labels.tolist()[code]!r}"

    def bind(self, value: Value, per_unit: bool) -> Any:
        """`value`'s data with a leading axis in the units' order, or of length 1."""
        data = pt.specify_shape(value.data, value.shape) if is_symbolic(value.data) else value.data
        if not per_unit:
            return data[None]
        if value.shape[0] == 1 and (value.labels is None or self.labels is None):
            return data
        if self.labels is None:
            raise ValueError(
                f"{value.name} has {value.shape[0]} values, which is read as one for each unit, "
                "but there are no units. Pass unit=; for a term that varies by row, use offset "
                "or inputs."
            )
        if value.labels is None:
            if value.shape[0] != len(self):
                raise ValueError(
                    f"{value.name} has {value.shape[0]} values for {len(self)} units. Give one for "
                    "each unit, or one for all."
                )
            return data
        if not value.labels.is_unique:
            raise ValueError(f"{value.name} repeats labels in its index. List each unit once.")
        positions = value.labels.get_indexer(self.labels)
        if (absent := (positions < 0) & self.used).any():
            raise ValueError(
                f"{value.name} has no value{self.name(absent.argmax())}; its index starts "
                f"{value.labels[:5].tolist()}. Index it by the labels in unit."
            )
        return data[positions]
