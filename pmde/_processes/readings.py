"""Reading the measurements, their errors and offsets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pmde._inputs.arrays import current, to_floats
from pmde._inputs.axes import Axis
from pmde._inputs.dims import model_axis
from pmde._inputs.frames import Frame
from pmde._inputs.matrices import Bind, Factor, identity
from pmde._inputs.types import Data, Dims, Tensor
from pmde._inputs.values import Value
from pmde._processes.blocks import Block
from pmde._solvers.chain.system import WHITE


@dataclass(frozen=True, eq=False)
class Readings:
    """`y` is (rows, p) and `sigma` (1 or rows, p); `offset` broadcasts against `y`."""

    y: np.ndarray
    sigma: Tensor
    offset: Tensor
    sigma_by_row: bool
    outputs: pd.Index  # as results label them
    axis: Axis  # the outputs, as arguments are matched to them


def read_readings(
    frame: Frame, y: Value, sigma: Data | Value, offset: Data | Value, p: int
) -> Readings:
    """Check `y`, which the frame has put in order, and read what goes with it."""
    array, rows = np.atleast_1d(to_floats("y", current("y", y.data), missing=True)), frame.rows.size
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
    sigma, by_row = frame.read_sigma("sigma", sigma, present)
    offset = frame.read("offset", offset, present)[0]
    outputs = frame.names if frame.names is not None else pd.RangeIndex(p)
    return Readings(array, sigma, offset, by_row, outputs, frame.outputs)


def check_errors(sigma: object, chol: object, likelihood: object) -> None:
    """Check that exactly one kind of error is given."""
    kinds = {"sigma": sigma, "chol": chol, "likelihood": likelihood}
    given = [name for name, value in kinds.items() if value is not None]
    if len(given) != 1:
        raise ValueError(
            f"Give exactly one of sigma, chol and likelihood; got {' and '.join(given) or 'none'}. "
            "For exact readings, pass sigma=0."
        )


def error_block(chol: Factor, bind: Bind) -> Block:
    """Correlated errors, as states that are drawn afresh at every row."""
    p = chol.size
    return Block(p, p, 0, WHITE, parts={"G": chol.entries(bind), "C": identity(p)})


def check_name(name: object, y: object = 0) -> None:
    """Refuse a call whose arguments have slipped, for want of the variable's name."""
    if not isinstance(name, str):
        raise TypeError(
            f"name must be a string, not a {type(name).__name__}. It comes first, as in "
            "observe('y', X, y, sigma); only condition takes no name."
        )
    if y is None:
        raise TypeError("y is missing. Pass the readings, as in observe('y', X, y, sigma).")


def check_new_variable(name: str, dims: Dims, shape: tuple[int, ...]) -> tuple[str, ...] | None:
    """Check that a variable fits into the current model, before anything is added to it."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError(
            "This adds a variable to a model, but none is open. Call it inside `with pm.Model():`, "
            "or use condition for a posterior without a model."
        )
    check_name(name)
    if model.name_for(name) in model.named_vars or model.name_for(name) in model.coords:
        raise ValueError(f"name {name!r} is already used in the model. Choose another.")
    if dims is None:
        return None
    dims = (dims,) if isinstance(dims, str) else tuple(dims)
    lengths = tuple(
        model_axis(model, dim).size or length for dim, length in zip(dims, shape, strict=False)
    )
    if len(dims) != len(shape) or lengths != shape:
        raise ValueError(
            f"dims={dims} does not fit {name!r}, which has shape {shape}. Name one dimension of "
            "the right length for each axis."
        )
    return dims


def add_variable(name: str, draw: Variable, positions: np.ndarray, dims: Dims) -> Variable:
    """Add the entries of `draw` at the flat `positions` to the current model."""
    in_order = (np.diff(positions.ravel()) == 1).all()
    draw = draw.reshape(positions.shape) if in_order else draw.ravel()[positions]
    return pm.Deterministic(name, pt.specify_shape(draw, positions.shape), dims=dims)
