"""Binding the terms of a process to the rows of a data set."""

from typing import Any

import numpy as np
import pandas as pd

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.clock import Clock, read_times
from pmde._inputs.matrices import Factor
from pmde._inputs.units import Units, model_coords, read_labels
from pmde._ops.system import System
from pmde._processes.blocks import Sketch, pack
from pmde._processes.problem import Problem
from pmde._processes.readings import error_block
from pmde._processes.rows import Rows, as_frame, follow, read_inputs
from pmde._processes.stability import check_stable
from pmde._processes.terms import Term
from pmde._solvers.chain.system import STEP


def shared_hold(terms: tuple[Term, ...]) -> int:
    """The hold of the terms that have inputs."""
    return next((term for term in terms if term.sketch.k), terms[0]).hold


def bind_rows(
    terms: tuple[Term, ...],
    time_unit: pd.Timedelta | None,
    X: Any,
    *,
    inputs: Any = None,
    unit: Any = None,
    unit_dim: str | None = None,
    chol: Factor | None = None,
    coords: dict[str, pd.Index] | None = None,
    driven: bool = True,
) -> Problem:
    """Read and check the rows, and lay the system out for their units.

    `coords` adds to the model's coordinates. Without `driven`, the inputs are zero.
    """
    if X is None:
        raise ValueError("X is missing. A process in time has no points of its own: give times.")
    hold, k = shared_hold(terms), max(term.sketch.k for term in terms)
    labels = read_times("X", X)
    clock = Clock(time_unit, hold == STEP).set_by(labels, shift=not is_symbolic(X))
    times, origins = clock.measure("X", labels), [term.origin(clock) for term in terms]

    errors = Sketch()
    if chol is not None:
        chol.entries(errors)
    per_unit = [*(v for term in terms for v in term.per_unit), *errors.per_unit, *origins]
    column = None if unit is None else read_labels(unit, len(times))
    units = Units.read(column, unit_dim, per_unit, {**(coords or {}), **model_coords()})
    codes = np.zeros(len(times), np.int64) if column is None else units.codes(column)

    inputs = as_frame(inputs)
    names = inputs.columns if isinstance(inputs, pd.DataFrame) else None
    table = read_inputs(inputs, len(times), k) if driven else np.zeros((len(times), k))
    rows = Rows(clock, units, labels, times, codes, table, names)
    rows.check_inputs()

    blocks = [term.block(units.bind) for term in terms]
    for term, block in zip(terms, blocks, strict=True):
        check_stable(term, block, units)
    starts = np.full((len(units), len(terms) + (chol is not None)), np.nan)
    for b, origin in enumerate(origins):
        starts[:, b] = units.bind(origin, True)
    problem = Problem(
        system=pack(blocks if chol is None else [*blocks, error_block(chol, units.bind)], hold),
        rows=rows,
        names=tuple(term.name for term in terms),
        origins=starts,
        given=np.flatnonzero([term.has_start for term in terms]),
        gapless=driven and hold == STEP and any(block.parts["B"] for block in blocks),
        live=follow(rows, X, unit, inputs),
    )
    problem.check_start("X", rows)
    problem.check_gaps("X")
    return problem


def bind_alone(
    terms: tuple[Term, ...], unit_dim: str | None, coords: dict[str, pd.Index]
) -> tuple[System, Units]:
    """Lay the system out with no rows, for all the units that its coefficients have."""
    values = [value for term in terms for value in term.per_unit if value.shape[0] > 1]
    coords, column = {**coords, **model_coords()}, None
    if unit_dim is not None:
        column = coords.get(unit_dim, pd.Index([]))
    elif values:
        column = pd.RangeIndex(values[0].shape[0]) if values[0].labels is None else values[0].labels
    units = Units.read(column, unit_dim, values, coords)
    return pack([term.block(units.bind) for term in terms], shared_hold(terms)), units
