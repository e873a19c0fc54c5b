"""Equations in time as one recursion over the rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse

from pmde._inputs.axes import RowAxis
from pmde._inputs.clock import read_times
from pmde._inputs.frames import Frame, row_axis
from pmde._inputs.limits import check_closed_form, check_kernel_size
from pmde._inputs.types import Dims, Matrix, Tensor
from pmde._inputs.values import axes_of
from pmde._inputs.variables import check_new_variable
from pmde._model.contract import Parameters, Readings, Solver, Targets
from pmde._model.model import Call, Figure, Given, Latent, Model, Part, Request
from pmde._model.time.binding import bind_plain, bind_rows, check_agreement
from pmde._model.time.closed_form import unit_part
from pmde._model.time.covariance import PropagatedCovariance
from pmde._model.time.equation import StateEquation
from pmde._model.time.kalman import KalmanSolver
from pmde._model.time.latent import add_states, merge_repeats
from pmde._model.time.problem import Problem
from pmde._model.time.regularizer import regularize
from pmde._model.time.stability import check_distinct
from pmde._model.time.targets import Extension
from pmde._ops.arrays import static_shape
from pmde._ops.custom import StateSpaceRV
from pmde._plots.panels import Panels
from pmde._plots.series import plot_fit
from pmde._solvers import dense
from pmde._solvers.kalman.system import UNPINNED, Data, Layout

type Terms = tuple[StateEquation, ...]


class Recursion(Model[StateEquation]):
    """Each row's state follows from that of the row before it in its unit."""

    kind = StateSpaceRV

    def __init__(self, terms: Terms, problem: Problem, frame: Frame) -> None:
        self.terms, self.problem, self.frame = terms, problem, frame
        self.p, self.has_flat = problem.system.shape.p, problem.system.shape.d > 0
        self.time_unit = terms[0].time_unit

    @classmethod
    def read(cls, terms: Terms, call: Call) -> tuple["Recursion", Given | None]:
        problem, frame, y = bind_rows(terms, call)
        model, dims = cls(terms, problem, frame), call.dims
        if y is None:
            return model, None
        column = model.p == 1 and (dims is None or isinstance(dims, str) or len(dims) != 2)
        shape = (len(problem.rows), model.p)[: 2 - column]
        return model, Given(y, shape, y.shape, reordered=frame.columns is not None)

    @classmethod
    def check_sum(cls, terms: Terms) -> None:
        check_agreement(terms)
        check_distinct(terms)

    def parameters(self, live: bool = False) -> list[Tensor]:
        problem = self.problem
        layout, sets = problem.live_layout() if live else (problem.layout, problem.sets)
        return [problem.system.values, sets, *layout]

    def length(self, parameters: Parameters) -> int | Variable:
        order = Layout(*parameters[2:]).order
        return static_shape(order)[0] or order.shape[0]

    def solver(self, readings: Readings, pseudo: bool, live: bool) -> Solver:
        problem, present = self.problem, ~np.isnan(readings.y)
        counts = np.bincount(self.codes, present.sum(axis=1))[self.codes]
        if counts.min() < problem.system.shape.d:
            problem.check_status(UNPINNED, self.codes[counts.argmin()])
        by_row = static_shape(readings.sigma)[0] != 1
        return KalmanSolver(replace(problem, live=None), present, by_row)

    def select(self, request: Request) -> Extension:
        problem, at, unit = self.problem, request.at, request.unit
        blocks = self.pick(request.component)
        kept = index = np.arange(len(problem.rows))
        if at is not None:
            new = problem.rows.select(at, unit)
            frame = Frame(row_axis("at", at, len(new), new.labels), self.frame.outputs)
            frame.rows.note("unit", axes_of(unit))
            problem, kept = problem.extend(new, request.inputs, frame, request.all_rows)
            index = np.arange(len(kept), len(problem.rows))
        elif request.inputs is not None:
            raise ValueError("inputs is given without at. Give the times that its rows belong to.")
        else:
            index = index if unit is None else problem.rows.of_units(unit)
            frame = Frame(RowAxis(len(index)), self.frame.outputs)
        frame.units, frame.codes = problem.rows.units, problem.rows.codes[index]
        last = {"output": np.asarray(self.outputs)} if self.p > 1 else {}
        if request.states:
            last = {"state": np.arange(len(problem.system.states(blocks)))}
        if request.errors:
            blocks += range(len(self.terms), problem.system.shape.blocks)
        fitted = index if at is None else None
        return Extension(frame, last, fitted, problem, kept, index, blocks, request.states)

    def own_rows(self, request: Request) -> Extension:
        return self.select(request)

    def closed_form(self, parameters: Parameters, targets: Targets | None) -> Iterator[Part]:
        every, none = np.arange(len(self.problem.rows)), np.zeros(0, int)
        problems = [(self.problem, every, none, True)]
        if isinstance(targets, Extension):
            # New rows may move a diffuse start, and so the density: that needs a pass of its own.
            own = targets.fitted is not None
            asked = targets.problem, targets.kept, targets.index, own
            problems = [asked] if own else [*problems, asked]
        for problem, *_ in problems:
            counts = np.bincount(problem.rows.codes) * self.p
            check_closed_form(int(counts.max()), int(counts.sum()))
        for problem, kept, index, scored in problems:
            problem = replace(problem, system=problem.system.at(parameters[0]))
            for unit in np.unique(problem.rows.codes):
                yield unit_part(problem, unit, kept, index, scored)

    def add_prior(self, name: str, reparameterize: bool, dims: Dims) -> tuple[Variable, Latent]:
        dims = check_new_variable(name, dims, (len(self.problem.rows), self.p)[: 1 + (self.p > 1)])
        problem, back = merge_repeats(self.problem)
        states, output = add_states(name, problem, reparameterize)
        variable = pm.Deterministic(name, output[back, slice(None) if self.p > 1 else 0], dims=dims)
        return variable, Latent(Recursion(self.terms, problem, self.frame), states)

    def continue_prior(self, name: str, states: Variable, targets: Targets) -> Variable:
        targets, system, n = (
            cast(Extension, targets),
            self.problem.system,
            self.problem.system.shape.n,
        )
        z = pm.Normal(f"{name}_normals", shape=targets.normals).astype("float64")
        # The states are exact readings of themselves.
        states = pt.specify_shape(states, (len(self.problem.rows), n))
        data = Data(targets.pad(states, n, np.nan), np.zeros((1, n)))
        paths = system.seen_whole().smooth(targets.problem.layout, data, targets.split(z)).paths
        return targets.project(system, paths[0])

    @classmethod
    def kernel(cls, terms: Terms, X: Matrix | None, Xs: Matrix | None) -> np.ndarray:
        problem = bind_plain(terms, Call(X))
        others = problem.rows if Xs is None else problem.rows.select(Xs, None, "Xs")
        replace(problem, rows=problem.rows + others).check_start("Xs", others)
        t, s, system = problem.rows.times, others.times, problem.system
        check_kernel_size(len(t) * system.shape.p, len(s) * system.shape.p)
        start = np.nan_to_num(problem.origins[0], nan=min(t.min(), s.min()))
        return np.sum(
            [dense.covariance(system.equation(b), t, s, start[b]) for b in problem.terms], 0
        )

    @classmethod
    def covariance(cls, terms: Terms) -> PropagatedCovariance:
        return PropagatedCovariance(terms)

    @classmethod
    def null_space(cls, terms: Terms, X: Matrix | None) -> np.ndarray:
        problem = bind_plain(terms, Call(X))
        t, equations = problem.rows.times, map(problem.system.equation, problem.terms)
        return np.hstack([dense.flat_directions(equation, t, t.min()) for equation in equations])

    @classmethod
    def regularizers(
        cls, terms: Terms, call: Call, driven: bool
    ) -> list[tuple[sparse.csr_array, np.ndarray]]:
        bind_plain(terms, call, driven)
        calls = (call if term.sketch.k else Call(call.X) for term in terms)
        pairs = zip(terms, calls, strict=True)
        return [regularize(bind_plain((term,), own, driven)) for term, own in pairs]

    def for_plot(self, request: Request) -> tuple[Request, np.ndarray | None]:
        rows, unit = self.problem.rows, request.unit
        if request.at is None or rows.units.labels is None:
            return request, None
        codes = np.unique(rows.codes) if unit is None else rows.pick(unit)
        if unit is not None and not len(np.unique(codes)) == len(codes) > 1:
            return request, None
        at = read_times("at", request.at)
        again = np.tile(np.arange(len(at)), len(codes))
        return request._replace(at=at[again], unit=rows.units.labels[codes].repeat(len(at))), again

    def plot(self, figure: Figure, ax: Panels | None) -> Panels:
        data = figure.data if figure.on_scale else None
        return plot_fit(figure.prediction, data, figure.label, self.time_unit, ax)
