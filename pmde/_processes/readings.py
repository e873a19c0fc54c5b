"""Reading the measurements, their errors and offsets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pmde._inputs.arrays import current, is_symbolic, list_rows, to_floats
from pmde._inputs.matrices import Bind, Factor, identity
from pmde._inputs.values import check_deviation, read_value
from pmde._processes.blocks import Block
from pmde._solvers.chain.system import WHITE


@dataclass(frozen=True, eq=False)
class Readings:
    """`y` is (rows, p) and `sigma` (1 or rows, p); `offset` broadcasts against `y`."""

    y: np.ndarray
    sigma: Any
    offset: Any
    sigma_by_row: bool
    outputs: pd.Index


def read_by_row(name: str, raw: Any, needed: np.ndarray) -> tuple[Any, bool]:
    """Read an argument that broadcasts against `needed`, (rows, p), which marks where it is used.

    Returns it with two axes, and whether it varies by row.
    """
    value, (rows, p) = read_value(name, raw, missing=True), needed.shape
    data, shape = value.data, value.shape
    if value.ndim == 1 and p == 1:
        data, shape = data[:, None], (*shape, 1)
    while len(shape) < 2:
        data, shape = data[None], (1, *shape)
    if len(shape) > 2 or shape[0] not in (1, rows) or shape[1] not in (1, p):
        raise ValueError(
            f"{name} has shape {value.shape}, which does not broadcast against {rows} rows of {p} "
            "outputs. Give a scalar, one value for each output, or one for each row; with several "
            "outputs, values by row go in a column."
        )
    if is_symbolic(data):
        data = pt.specify_shape(data, (1 if shape[0] == 1 else None, shape[1]))
    elif (absent := np.isnan(data) & needed).any():
        raise ValueError(f"{name} is NaN in {list_rows(absent)}, where it is needed. Fill it in.")
    return data, shape[0] > 1


def read_sigma(name: str, raw: Any, needed: np.ndarray) -> tuple[Any, bool]:
    """`read_by_row` for standard deviations, with one column for each output."""
    check_deviation(read_value(name, raw, missing=True))
    sigma, by_row = read_by_row(name, raw, needed)
    return sigma * np.ones((1, needed.shape[1])), by_row


def read_readings(y: Any, sigma: Any, offset: Any, rows: int, p: int) -> Readings:
    """Read `y` and what goes with it."""
    array = np.atleast_1d(to_floats("y", current("y", y), missing=True))
    if len(array) != rows:
        raise ValueError(
            f"y has {len(array)} rows and X has {rows}, so row {min(len(array), rows)} has no "
            "partner. Give one reading for each row of X, with NaN where it is missing."
        )
    if array.ndim > 2 or array.size != rows * p:
        raise ValueError(
            f"y has shape {array.shape}, but the process has {p} outputs. Give one column for "
            "each, or choose the outputs with C."
        )
    array = array.reshape(rows, p)
    present = ~np.isnan(array)
    sigma, by_row = read_sigma("sigma", sigma, present)
    outputs = y.columns if isinstance(y, pd.DataFrame) else pd.RangeIndex(p)
    return Readings(array, sigma, read_by_row("offset", offset, present)[0], by_row, outputs)


def read_errors(sigma: Any, chol: Any, likelihood: Any, p: int) -> Factor | None:
    """Check that exactly one kind of error is given, and read `chol`."""
    kinds = {"sigma": sigma, "chol": chol, "likelihood": likelihood}
    given = [name for name, value in kinds.items() if value is not None]
    if len(given) != 1:
        raise ValueError(
            f"Give exactly one of sigma, chol and likelihood; got {' and '.join(given) or 'none'}. "
            "For exact readings, pass sigma=0."
        )
    return None if chol is None else Factor.read("chol", chol, p)


def error_block(chol: Factor, bind: Bind) -> Block:
    """Correlated errors, as states that are drawn afresh at every row."""
    p = chol.size
    return Block(p, p, 0, WHITE, parts={"G": chol.entries(bind), "C": identity(p)})


def check_new_variable(name: Any, dims: Any, shape: tuple[int, ...]) -> tuple[str, ...] | None:
    """Check that a variable fits into the current model, before anything is added to it."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError(
            "This adds a variable to a model, but none is open. Call it inside `with pm.Model():`, "
            "or use condition for a posterior without a model."
        )
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not a {type(name).__name__}. It comes first.")
    if model.name_for(name) in model.named_vars or model.name_for(name) in model.coords:
        raise ValueError(f"name {name!r} is already used in the model. Choose another.")
    if dims is None:
        return None
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    lengths = tuple(
        int(model.dim_lengths[dim].eval()) if dim in model.dim_lengths else length
        for dim, length in zip(dims, shape, strict=False)
    )
    if len(dims) != len(shape) or lengths != shape:
        raise ValueError(
            f"dims={dims} does not fit {name!r}, which has shape {shape}. Name one dimension of "
            "the right length for each axis."
        )
    return dims
