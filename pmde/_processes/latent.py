"""A process as a latent variable of a model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.types import Data, Dims
from pmde._ops.readings import readings_rv
from pmde._processes.fit import Fit
from pmde._processes.problem import Problem
from pmde._processes.query import Query
from pmde._processes.readings import Readings, check_new_variable
from pmde._processes.regularizer import check_density
from pmde._processes.terms import Term
from pmde._solvers.chain.paths import transitions


@dataclass(frozen=True, eq=False)
class Latent:
    """What `conditional` needs to know of a variable that `prior` returned."""

    terms: tuple[Term, ...]
    problem: Problem
    states: Variable


def add_prior(
    name: str, terms: tuple[Term, ...], problem: Problem, reparameterize: bool, dims: Dims
) -> Variable:
    """Add the variables of `prior` to the current model."""
    rows, system, (n, p, _, d, *_) = problem.rows, problem.system, problem.system.shape
    dims = check_new_variable(name, dims, (len(rows), p)[: 1 + (p > 1)])
    back: slice | np.ndarray = slice(None)
    if problem.live is None and (repeats := rows.repeats()).any():
        # Rows at one time share one state.
        order, distinct = rows.order(), np.flatnonzero(~repeats)
        back = np.empty(len(rows), np.int64)
        back[order] = np.searchsorted(distinct, order[~repeats[order]])[
            np.cumsum(~repeats[order]) - 1
        ]
        problem = replace(problem, rows=rows[distinct])
    if not is_symbolic(system.values):
        problem.check_status(*transitions(system.shape, *system.arguments(problem.layout()))[0])

    if not reparameterize:
        check_density(problem.equations, problem)

    layout, codes = problem.model_layout()
    count = layout.order.shape[0]
    if reparameterize:
        moves, possible = system.transitions(layout)
        # Impossible coefficients move the mean to infinity, which makes the log density −inf.
        z = pm.Normal(f"{name}_innovations", pt.where(possible, 0.0, np.inf), shape=(count, n))
        units = len(np.unique(rows.codes))
        states = system.unfold(
            layout, moves, z, pm.Flat(f"{name}_flat", shape=(units, d)) if d else 0
        )
    else:
        exact = np.zeros((1, n))
        rv = readings_rv(
            system.seen_whole(), layout, codes, exact, exact, None, rows=len(rows), column=False
        )
        states = pm.modelcontext(None).register_rv(rv, f"{name}_states")
    output = system.output(states, layout.inputs, codes, problem.terms)[back]
    variable = pm.Deterministic(name, output if p > 1 else output[:, 0], dims=dims)
    variable.tag.pmde = Latent(terms, problem, states)
    return variable


def add_conditional(
    name: str,
    terms: tuple[Term, ...],
    at: Data,
    given: Variable,
    dims: Dims,
    inputs: Data | None,
    unit: Data | None,
    states: bool,
    component: str | int | None,
) -> Variable:
    """Continue a latent variable: its states are exact readings of themselves."""
    latent = getattr(getattr(given, "tag", None), "pmde", None)
    if latent is None or latent.terms != terms:
        raise ValueError(
            "given is not a variable of this process. Pass what its prior method returned."
        )
    problem = latent.problem
    rows, (n, p, *_) = len(problem.rows), problem.system.shape
    nothing = np.zeros((1, n))
    readings = Readings(
        np.empty((rows, p)), nothing, nothing, False, pd.RangeIndex(p), problem.outputs
    )
    query = Query.read(
        Fit(problem, readings, np.arange(rows)), at, states, component, inputs=inputs, unit=unit
    )
    return replace(query, given=pt.specify_shape(latent.states, (rows, n))).variable(name, dims)
