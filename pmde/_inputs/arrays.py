"""Reading numbers, columns and matrices as users hand them over."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pymc.pytensorf import rvs_in_graph
from pytensor.compile import Mode
from pytensor.graph import Variable
from scipy import sparse

#: Evaluates a small graph at once, where compiling it would take seconds.
INTERPRETED = Mode(linker="py", optimizer=None)


def is_symbolic(x: Any) -> bool:
    """Whether `x` is a PyMC or PyTensor variable."""
    return isinstance(x, Variable)


def require_numbers(*arrays: Any) -> None:
    """Refuse to compute a NumPy result from variables."""
    if any(map(is_symbolic, arrays)):
        raise TypeError(
            "The coefficients hold PyMC variables, but this result is an array. Build the process "
            "from plain numbers, such as those of one posterior draw."
        )


def list_rows(bad: np.ndarray) -> str:
    """Name the first rows in which `bad` holds, counting from 0."""
    rows = np.flatnonzero(np.reshape(bad, (len(bad), -1)).any(axis=1))
    more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{more}"


def where(bad: np.ndarray) -> str:
    """`list_rows` as the end of a clause, which is empty for a scalar."""
    return f" in {list_rows(bad)}" if np.ndim(bad) else ""


def current(name: str, raw: Any) -> Any:
    """The present value of `pm.Data` or an expression of it. Anything else comes back as it is."""
    if not is_symbolic(raw):
        return raw
    if rvs_in_graph(raw):
        raise TypeError(f"{name} depends on a random variable, but must be data. Pass numbers.")
    return raw.eval(mode=INTERPRETED)


def to_array(name: str, raw: Any) -> np.ndarray:
    """`raw` as an array of its own type, with NaN or None for masked entries."""
    if isinstance(raw, np.ma.MaskedArray):
        filler: Any = np.nan if raw.dtype.kind == "f" else None
        return np.where(raw.mask, filler, raw.data)
    try:
        return np.asarray(raw)
    except ValueError as error:
        raise ValueError(f"{name} has rows of unequal lengths. Make it rectangular.") from error


def to_floats(name: str, raw: Any, *, missing: bool = False) -> np.ndarray:
    """A float64 copy of `raw`. Infinities are refused, and NaN too unless `missing`."""
    array = to_array(name, raw)
    if array.dtype.kind not in "fiub":
        absent = np.asarray(pd.isna(array))
        numeric = np.frompyfunc(lambda x: isinstance(x, Real | Decimal | np.bool_), 1, 1)
        bad = ~absent & ~(np.asarray(numeric(array), bool) & (array.dtype.kind == "O"))
        if bad.any():
            # In a text column, point at the entry that kept it from being read as numbers.
            parsed = pd.to_numeric(array.astype(str).ravel(), errors="coerce")
            culprits = bad & np.isnan(parsed).reshape(bad.shape)
            bad = culprits if culprits.any() else bad
            raise TypeError(
                f"{name} must hold real numbers, but has {array[bad].tolist()[0]!r}{where(bad)}. "
                "Convert it first, for instance with pd.to_numeric."
            )
        array = np.where(absent, np.nan, array)
    array = np.array(array, dtype=np.float64, order="C")
    if np.isinf(array).any():
        remedy = "Use NaN for a missing value." if missing else "Give finite numbers."
        raise ValueError(f"{name} is infinite{where(np.isinf(array))}. {remedy}")
    if not missing and np.isnan(array).any():
        raise ValueError(
            f"{name} is NaN or missing{where(np.isnan(array))}. Only y may have missing values: "
            "fill these in, or drop the rows."
        )
    return array


def read_column(name: str, raw: Any) -> pd.Index:
    """Read one value for each row, keeping its type."""
    raw = current(name, raw)
    if isinstance(raw, pd.DataFrame) and raw.shape[1] == 1:
        raw = raw.iloc[:, 0]
    if not isinstance(raw, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        raw = np.atleast_1d(to_array(name, raw))
        if raw.shape[1:] not in [(), (1,)]:
            raise ValueError(f"{name} must be one column, but has shape {raw.shape}. Select one.")
        raw = raw.ravel().astype(float) if raw.dtype == np.float16 else raw.ravel()
    column = pd.Index(raw, copy=True).rename(None)
    if len(column) == 0:
        raise ValueError(f"{name} has no rows. Check the filter or query that produced it.")
    if column.hasnans:
        raise ValueError(
            f"{name} is NaN or missing in {list_rows(column.isna())}. Only y may have missing "
            "values: fill these in, or drop the rows."
        )
    return column


def read_matrix(name: str, raw: Any) -> sparse.csr_array:
    """A copy of a constant matrix in canonical sparse form."""
    array = raw if sparse.issparse(raw) else to_floats(name, current(name, raw))
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"{name} must be a matrix, but has shape {array.shape}.")
    matrix = sparse.csr_array(array, copy=True)
    matrix = sparse.csr_array(
        (to_floats(name, matrix.data), matrix.indices, matrix.indptr), matrix.shape
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
