"""Binding the terms of a process to the rows of a data set."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from pmde._inputs.arrays import is_symbolic, require_numbers
from pmde._inputs.axes import Axis
from pmde._inputs.clock import Clock, read_times
from pmde._inputs.dims import coords_of, model_coords
from pmde._inputs.frames import Frame, Inputs, row_axis
from pmde._inputs.matrices import Table, identity
from pmde._inputs.messages import warn
from pmde._inputs.units import Coords, UnitAxis, Units, check_not_by_row, read_labels
from pmde._inputs.values import Value, axes_of
from pmde._model.model import Call
from pmde._model.sketch import Sketch
from pmde._model.time.blocks import Block, pack
from pmde._model.time.equation import StateEquation
from pmde._model.time.problem import Problem
from pmde._model.time.rows import Rows, follow, input_table
from pmde._model.time.stability import check_stable
from pmde._model.time.system import System
from pmde._solvers.kalman.system import IMPULSE, STATIONARY, STEP, WHITE


def shared_hold(terms: tuple[StateEquation, ...]) -> int:
    """The hold of the terms that have inputs."""
    return next((term for term in terms if term.sketch.k), terms[0]).hold


def check_agreement(terms: tuple[StateEquation, ...]) -> None:
    """Refuse terms that cannot be added."""
    driven = [term for term in terms if term.sketch.k]
    agreements = {
        "time_unit": len({term.time_unit for term in terms}),
        "kind of time": len({term.hold == STEP for term in terms}),
        "number of outputs": len({term.sketch.p for term in terms}),
        "number of inputs, if they have any": len({term.sketch.k for term in driven}),
        "hold, if they have inputs": len({term.hold for term in driven}),
    }
    for what, count in agreements.items():
        if count > 1:
            raise ValueError(f"The terms of a sum must share their {what}. Make them agree.")


def _adopt[A: Axis](axis: A, role: str, tables: Iterable[Table], axes: dict[str, Axis]) -> A:
    """`axis` with the first labels that `tables` have in its `role`, and that are no other's."""
    for table in tables:
        for usual, own in table.labelled():
            others = (other for name, other in axes.items() if name != role)
            if usual == role and not any(other.carries(own) for other in others):
                axis = axis.adopt(own)
    return axis


def align(
    terms: tuple[StateEquation, ...], units: UnitAxis, outputs: Axis, inputs: Inputs
) -> tuple[tuple[StateEquation, ...], Axis, Inputs]:
    """Put the coefficients in the order of the data's axes. One without labels takes theirs."""
    axes = {"unit": units, "output": outputs, "input": inputs}
    states = [_adopt(Axis(what="states"), "state", term.tables, axes) for term in terms]
    for term, own in zip(terms, states, strict=True):
        axes["output"] = outputs = _adopt(outputs, "output", term.tables, {**axes, "state": own})
        axes["input"] = inputs = _adopt(inputs, "input", term.tables, {**axes, "state": own})
    terms = tuple(t.arranged({**axes, "state": own}) for t, own in zip(terms, states, strict=True))
    check_agreement(terms)
    return terms, outputs, inputs


def _check_infusion(terms: tuple[StateEquation, ...], rows: Rows) -> None:
    """Warn where the default start takes an input that is switched on to have always been on."""
    driven = [
        t for t in terms if t.start is None and t.sketch.kind == STATIONARY and t.outline.B.any()
    ]
    if not driven or driven[0].hold == IMPULSE:
        return
    previous, u = rows.previous(), rows.inputs
    first, second = previous < 0, (previous >= 0) & (previous[previous] < 0)
    suspect = (u[first] != 0).any(axis=0)
    if all(term.outline.G.any() for term in driven):  # measured disturbances are seldom level
        held = ((u[second] == u[previous[second]]) & (u[second] != 0)).any(axis=0)
        steady = (u == u[previous])[~first].all(axis=0)
        suspect = held & (steady | (u == 0).any(axis=0))
    if (suspect & np.any([term.outline.B.any(axis=0) for term in driven], axis=0)).any():
        warn(
            "inputs is not zero in the first row, and the default start is at rest under that "
            "input, as if it had run for ever. If it begins there, pass start=Start(0, 0), or the "
            "state that you know. To keep this start, pass start='stationary'."
        )


def bind_rows(
    terms: tuple[StateEquation, ...], call: Call, driven: bool = True
) -> tuple[Problem, Frame, Value | None]:
    """Read and check the rows, and lay the system out for their units, outputs and inputs.

    Also returns what further arguments are matched to, and `y`. Unless the equations are `driven`,
    the inputs are zero.
    """
    X, y, chol, inputs, unit, unit_dim, dims, *_ = call
    if X is None:
        raise ValueError("X is missing. A process in time has no points of its own: give times.")
    hold, labels = shared_hold(terms), read_times("X", X)
    clock = Clock(terms[0].time_unit, hold == STEP).set_by(labels)
    clock, live_times = clock.follow(X) if is_symbolic(X) else (clock, None)
    times, origins = clock.measure("X", labels), [term.origin(clock) for term in terms]

    frame = Frame(row_axis("X", X, len(times), labels))
    frame.declare(dims)
    readings = None if y is None else frame.read_y(y)
    frame.check_dims(dims)
    column, axis = None, UnitAxis()
    if unit is not None:
        column = read_labels(unit, len(times))
        frame.rows.note("unit", axes_of(unit))
        axis = UnitAxis(None, column.unique(), unit_dim or getattr(unit, "name", None))
    given, ports = Inputs().read(inputs, frame.rows)
    terms, frame.outputs, ports = align(terms, axis, frame.outputs, ports)
    errors, factor = Sketch(), None
    if chol is not None:
        factor = frame.read_factor("chol", chol, terms[0].sketch.p, axis)
        factor.entries(errors)

    per_unit = [*(v for term in terms for v in term.per_unit), *errors.per_unit, *origins]
    for value in per_unit if column is not None else ():
        check_not_by_row(value, column, frame.rows)
    coords = {**(call.coords or {}), **coords_of(v.data for v in per_unit), **model_coords()}
    frame.units = units = replace(Units.read(column, unit_dim, per_unit, coords), axis=axis)
    frame.codes = np.zeros(len(times), np.int64) if column is None else units.codes(column)

    k = max(term.sketch.k for term in terms)
    table = input_table(given, len(times), k) if driven else np.zeros((len(times), k))
    rows = Rows(clock, units, labels, times, frame.codes, table, ports)
    rows.check_inputs(hold)
    rows.check_doses(hold, np.ones(len(rows), bool))

    blocks = [term.block(units.bind) for term in terms]
    for term, block in zip(terms, blocks, strict=True):
        check_stable(term, block, units)
    starts = np.full((len(units), len(terms) + (factor is not None)), np.nan)
    for b, origin in enumerate(origins):
        starts[:, b] = units.bind(origin, True)
    if factor is not None:  # correlated errors are states that are drawn afresh at every row
        parts = {"G": factor.entries(units.bind), "C": identity(factor.size)}
        blocks.append(Block(factor.size, factor.size, 0, WHITE, parts=parts))
    problem = Problem(
        system=pack(blocks, hold),
        rows=rows,
        equations=terms,
        origins=starts,
        given=np.flatnonzero([term.has_start for term in terms]),
        gapless=driven and hold == STEP and any(block.parts.get("B") for block in blocks),
        live=follow(rows, live_times, unit, given),
    )
    problem.check_start("X", rows)
    problem.check_gaps("X")
    _check_infusion(terms, rows)
    return problem, frame, readings


def bind_plain(terms: tuple[StateEquation, ...], call: Call, driven: bool = False) -> Problem:
    """One series, with numbers for its coefficients."""
    problem = bind_rows(terms, call, driven)[0]
    require_numbers(problem.system.values)
    return problem


def bind_alone(
    terms: tuple[StateEquation, ...], unit_dim: str | None, coords: Coords
) -> tuple[System, Units]:
    """Lay the system out with no rows, for all the units that its coefficients have."""
    terms = align(terms, UnitAxis(dim=unit_dim), Axis(what="outputs"), Inputs())[0]
    values = [value for term in terms for value in term.per_unit if value.shape[0] > 1]
    coords, column = {**coords, **coords_of(v.data for v in values), **model_coords()}, None
    if unit_dim is not None:
        column = coords.get(unit_dim, pd.Index([]))
    elif values:
        column = pd.RangeIndex(values[0].shape[0]) if values[0].labels is None else values[0].labels
    units = Units.read(column, unit_dim, values, coords)
    return pack([term.block(units.bind) for term in terms], shared_hold(terms)), units
