"""Formulas, which formulaic turns into columns."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import cast

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS
from scipy import sparse

from pmde._inputs.arrays import list_rows
from pmde._inputs.messages import warn
from pmde._inputs.tables import Table

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


class Formula:
    """The right-hand side of a formula. It may call the functions and modules in `context`."""

    def __init__(self, text: str, context: Mapping[str, object]) -> None:
        if not isinstance(text, str):
            raise TypeError(f"formula is a {type(text).__name__}. Give text, such as '1 + age'.")
        try:
            parsed = formulaic.Formula(text)
            self.text, self._variables = text, sorted(map(str, parsed.required_variables))
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(f"formula {text!r} cannot be read. {error}") from error
        if not isinstance(parsed, formulaic.SimpleFormula) or not len(parsed):
            raise ValueError(
                f"formula {text!r} has no terms, or has ~ or |. Give the right-hand side alone: y "
                "goes to observe, and (x | g) is pmde.Groups('g', sd, '1 + x')."
            )
        called = set(re.findall(r"(\w+)\s*[(.]", text)) - set(TRANSFORMS)
        self._context: dict[str, object] = {
            key: x for key in called if callable(x := context.get(key)) or isinstance(x, ModuleType)
        }

    def _is_factor(self, name: str) -> bool:
        return bool(re.search(rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]", self.text))

    def _column(self, table: Table, name: str) -> pd.Series:
        """A column in a type that formulaic reads rightly, and in which powers cannot overflow."""
        column = table.column(name)
        if isinstance(column, pd.CategoricalIndex):
            return pd.Series(column.remove_unused_categories())
        if column.inferred_type in _NUMBERS and not self._is_factor(name):
            return pd.Series(table.numbers(name))
        if column.inferred_type.startswith("mixed") and not self._is_factor(name):
            table.numbers(name)  # for its error, which points at the text among the numbers
        if column.dtype.kind == "O":
            return pd.Series(column, dtype=object)
        return pd.Series(np.array(column.tolist()) if column.dtype.kind in "biuf" else column)

    def data(self, table: Table) -> pd.DataFrame:
        """The columns that it reads."""
        words = set(re.findall(r"\w+", self.text)) & set(table.frame.columns)
        known = [x if x in table.frame.columns else x.split(".")[0] for x in self._variables]
        # formulaic passes over columns that are named like its functions, and some inside them.
        others = [x for x in words if re.search(rf"(?<![\w.'\"]){x}\b(?!\s*[(='\"])", self.text)]
        names = [x for x in dict.fromkeys([*known, *others]) if x not in self._context]
        return pd.DataFrame({x: self._column(table, x) for x in names}, pd.RangeIndex(len(table)))

    def evaluate(
        self, spec: formulaic.ModelSpec | str, data: pd.DataFrame, name: str
    ) -> tuple[sparse.csr_array, formulaic.ModelSpec]:
        """The columns at the rows of `data`, and how they were made."""
        try:
            with warnings.catch_warnings(action="error", category=DataMismatchWarning):
                found = np.errstate(all="ignore")(formulaic.model_matrix)(
                    spec, data, context=self._context, output="sparse", na_action="ignore"
                )
        except (FormulaicError, ValueError, TypeError) as error:
            raise ValueError(
                f"formula {self.text!r} cannot be evaluated on {name}; check the names and types "
                f"of its columns, and that a spline may extrapolate. {error}"
            ) from error
        matrix, made = sparse.csr_array(found.__wrapped__, dtype=float), found.model_spec
        if not np.isfinite(matrix.data).all():
            entries = matrix.tocoo()
            bad = ~np.isfinite(entries.data)
            raise ValueError(
                f"The term {made.column_names[entries.col[bad][0]]!r} of formula is not finite in "
                f"{list_rows(np.bincount(entries.row[bad]) > 0)} of {name}. Check the values there."
            )
        return matrix, cast(formulaic.ModelSpec, made)

    def fit(self, table: Table) -> tuple[sparse.csr_array, "Coding"]:
        """The columns at the rows of a fit, and their coding."""
        data = self.data(table)
        matrix, spec = self.evaluate(self.text, data, table.name)
        levels = {}
        for factor, (kind, _) in spec.encoder_state.items():
            name = re.sub(r"^C\(\s*`?(.*?)`?\s*(,.*)?\)$", r"\1", factor)
            if kind.value == "categorical" and name in data:
                levels[name] = pd.Index(data[name].unique().tolist())
                if name == factor and not isinstance(data[name].dtype, pd.CategoricalDtype):
                    _check_text(table.title([name]), name, levels[name])
        ends = np.array([0, len(data) - 1])
        return matrix, Coding(self, spec, levels, data.iloc[ends], matrix[ends].toarray())


def _check_text(title: str, name: str, levels: pd.Index) -> None:
    if np.mean(pd.notna(pd.to_numeric(levels, errors="coerce"))) > 0.5:
        warn(
            f"{title} holds numbers as text, so each of its {len(levels)} values gets a "
            f"coefficient. For a slope, convert it with pd.to_numeric; else write C({name})."
        )


@dataclass(frozen=True, eq=False)
class Coding:
    """A formula with the levels, scaling and knots of a fit."""

    formula: Formula
    spec: formulaic.ModelSpec
    levels: dict[str, pd.Index]
    ends: pd.DataFrame  # two rows of the fit,
    at_ends: np.ndarray  # and their columns

    @property
    def names(self) -> pd.Index:
        """Those of the coefficients."""
        return pd.Index(list(map(str, self.spec.column_names)))

    def _refuse(self, title: str, what: str) -> ValueError:
        return ValueError(
            f"{title} has a level that the fit lacks{what}, so formula {self.formula.text!r} has "
            "no coefficient for it. Check its spelling and type; Groups takes new labels."
        )

    def at(self, table: Table) -> sparse.csr_array:
        """The columns at new rows."""
        data = self.formula.data(table)
        for name, levels in self.levels.items():
            if (unknown := ~data[name].isin(levels).to_numpy()).any():
                what = f", {data[name][unknown].tolist()[0]!r} in {list_rows(unknown)}"
                raise self._refuse(table.title([name]), what)
        for name in self.ends.columns.difference(list(self.levels)):
            if self.ends[name].dtype == float:
                data[name] = table.numbers(name)
        # Two fitted rows go along, to show whether a term heeds its company.
        both = pd.concat([data, self.ends], ignore_index=True)
        try:
            matrix = self.formula.evaluate(self.spec, both, table.name)[0]
        except DataMismatchWarning as error:
            raise self._refuse(table.name, "") from error
        if not np.allclose(
            matrix[-2:].toarray(), self.at_ends, 1e-9, 1e-12 * abs(self.at_ends).max(0)
        ):
            raise ValueError(
                f"formula {self.formula.text!r} gives a row a value that depends on the other "
                "rows, as x - x.mean() would, so new rows cannot follow the fit. Use center(x) or "
                "scale(x), which remember the fit's numbers."
            )
        return matrix[:-2]
