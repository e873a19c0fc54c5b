"""A recursion as a dense mean, kernel and flat directions, with no help from the fast solvers."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from pmde._model.model import Part, Prior
from pmde._model.time.problem import Problem
from pmde._solvers import dense
from pmde._solvers.kalman.system import IMPULSE, LINEAR, STEP
from pmde._solvers.regression import EPS


def _mean_states(
    equation: dense.Equation, hold: int, start: np.ndarray, steps: np.ndarray, u: np.ndarray
) -> np.ndarray:
    """The mean state after each of `steps`, the first of which leads from the start."""
    F, B, (n, k), rest = equation.F, equation.B, equation.B.shape, slice(equation.flat, None)
    x = start.copy()
    if equation.stationary and hold != IMPULSE:
        x[rest] = np.linalg.solve((np.eye(n) * (hold == STEP) - F)[rest, rest], B[rest] @ u[0])
    # The input and its change over the step ride along as further states.
    joint, states = np.zeros((n + 2 * k, n + 2 * k)), np.empty((len(steps), n))
    for i, h in enumerate(steps):
        before = u[max(i - 1, 0)]
        if h and hold == STEP:
            joint[:n, : n + k], joint[n:, n:] = np.hstack([F, B]), np.eye(2 * k)
            x = np.linalg.matrix_power(joint, round(h))[:n, : n + k] @ np.append(x, u[i])
        elif h:
            joint[:n, : n + k] = np.hstack([F, B * (hold != IMPULSE)]) * h
            joint[n : n + k, n + k :] = np.eye(k) * (hold == LINEAR)
            x = linalg.expm(joint)[:n] @ np.concatenate([x, before, u[i] - before])
        if hold == IMPULSE and (h or not i):
            x = x + B @ u[i]
        states[i] = x
    return states


def unit_prior(problem: Problem, unit: int, rows: np.ndarray) -> Prior:
    """The outputs at the `rows` of one unit, outputs varying fastest. Coefficients are numbers."""
    system, (n, p, k, *_) = problem.system, problem.system.shape
    t, u, own = problem.rows.times[rows], problem.rows.inputs[rows], unit % len(system.values)
    order, size, parts = np.argsort(t, kind="stable"), len(rows) * p, []
    theta = np.bincount(system.slots, system.values[own], (n + p) * system.columns)
    constants = theta.reshape(n + p, -1)[:, n + k]  # the start's mean, then the outputs'
    mean, K = np.tile(constants[n:], (len(rows), 1)), np.zeros((size, size))
    for b in problem.terms:
        equation, start = system.equation(b, own), constants[system.states([b])]
        origin = np.nan_to_num(problem.origins[unit, b], nan=t.min())
        if start.any() or equation.B.any():
            steps = np.diff(t[order], prepend=origin)
            states = _mean_states(equation, system.shape.hold, start, steps, u[order])
            mean[order] += states @ equation.C.T
        mean += u @ equation.D.T
        K += dense.covariance(equation, t, t, origin)
        if equation.flat:
            parts.append(dense.flat_directions(equation, t, origin))
    return Prior(mean.ravel(), K, np.hstack([np.zeros((size, 0)), *parts]))


def _rounded_anew(equation: dense.Equation, rng: np.random.Generator) -> dense.Equation:
    """The equation with other rounding errors in its transition, whatever the states' units."""
    size = np.abs(equation.F)
    if equation.discrete:  # a sine or a cosine has the error of its angle, however small it is
        pairs = size * size.T
        cosines = np.outer(size.diagonal(), size.diagonal())
        size = size * np.sqrt(np.fmax(cosines / np.where(pairs > 0, pairs, np.inf), 1))
        np.fill_diagonal(size, np.sqrt(pairs.max(axis=1)))
    return replace(equation, F=equation.F + EPS * size * rng.normal(0, 2, size.shape))


def _flat_rounding(problem: Problem, unit: int, rows: np.ndarray) -> np.ndarray:
    """How far the coefficients' rounding errors could move the H of `unit_prior`."""
    system, t, rng = problem.system, problem.rows.times[rows], np.random.default_rng(0)
    parts = [np.zeros((len(rows) * system.shape.p, 0))]
    for b in problem.terms:
        equation = system.equation(b, unit % len(system.values))
        if equation.flat:
            other = dense.flat_directions(_rounded_anew(equation, rng), t, t.min())
            parts.append(other - dense.flat_directions(equation, t, t.min()))
    return np.hstack(parts)


def unit_part(
    problem: Problem, unit: int, kept: np.ndarray, index: np.ndarray, scored: bool
) -> Part:
    """One unit of a problem that begins with the model's rows `kept`, with targets at `index`."""
    system, codes = problem.system, problem.rows.codes
    rows, asked, errors = np.flatnonzero(codes == unit), np.flatnonzero(codes[index] == unit), None
    if len(problem.terms) < system.shape.blocks:  # the last block holds chol
        chol = system.equation(len(problem.terms), unit % len(system.values)).G
        errors = chol @ chol.T
    return Part(
        unit_prior(problem, unit, rows),
        kept[rows[rows < len(kept)]],
        asked,
        np.searchsorted(rows, index[asked]),
        unit if scored else None,
        errors,
        _flat_rounding(problem, unit, rows),
    )
