"""The minimiser as a sum of kernel functions: theorems 8 and 17."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from pmde._analysis.closed_form import Prior, field_prior, time_prior
from pmde._analysis.regression import Regression
from pmde._analysis.rkhs import (
    by_point,
    check_hermitian,
    point_axes,
    read_complex,
    read_data,
    read_positions,
    to_dense,
)
from pmde._analysis.twins import MOST_TOGETHER
from pmde._fields.design import Design
from pmde._fields.field import FieldSum
from pmde._fields.term import own_data
from pmde._inputs.arrays import current, require_numbers
from pmde._inputs.types import Data
from pmde._inputs.values import columns_over, read_value, squared_up
from pmde._processes.binding import bind_rows
from pmde._processes.process import Process


class Expansion(NamedTuple):
    """The result of `representer`: f = the prior mean + Σ αᵢ k(·, xᵢ) + Σ βⱼ pⱼ."""

    alpha: np.ndarray  #: one for each entry of y, and 0 where that is missing
    beta: np.ndarray  #: one for each flat direction
    norm: float  #: √(α*Kα), which is ‖Rf‖ for f less the prior mean
    values: np.ndarray  #: f at `at`, or else at X


def _check_count(count: int) -> None:
    if count > MOST_TOGETHER:
        raise ValueError(
            f"X and at come to {count} values, and the limit for dense algebra is {MOST_TOGETHER}. "
            "Use fewer points, or the process's condition."
        )


def _of_process(
    process: Process | FieldSum, X: Any, y: Data, sigma: Data, at: Any
) -> tuple[Prior, int, np.ndarray, np.ndarray]:
    if isinstance(process, FieldSum):
        require_numbers(*(value.data for term in process._terms for value in term.variables))
        named = [("X", X), ("at", at)][: 1 + (at is not None)]
        designs = [Design.read(name, points, process._domain) for name, points in named]
        _check_count(max(map(len, designs)))
        prior = field_prior(process._terms, own_data, designs)
        return prior, len(designs[0]), *by_point(X, y, sigma, designs[0])
    given = read_complex("y", y)
    problem, frame, readings = bind_rows(
        process._terms, process._time_unit, X, y=given, driven=False
    )
    require_numbers(problem.system.values)
    assert readings is not None
    errors = read_value("sigma", sigma, missing=True)
    if readings.ndim == 2 and errors.shape != (readings.data.size,):
        sds = frame.read("sigma", errors, ~np.isnan(readings.data))[0]
        sigma = np.broadcast_to(sds, readings.shape)
    else:
        sigma = by_point(X, y, sigma)[1]
    count, (_, p, k, *_) = len(problem.rows), problem.system.shape
    if k:
        raise ValueError("kernel has inputs. Leave them out, and subtract their response from y.")
    if at is not None:
        new = problem.rows.select(at, None)
        problem.check_start("at", new)
        problem = replace(problem, rows=problem.rows + new)
    _check_count(len(problem.rows) * p)
    return (
        time_prior(problem, 0, np.arange(len(problem.rows))),
        count * p,
        readings.data,
        np.asarray(sigma),
    )


def _of_function(kernel: Any, null_space: Any, X: Any, at: Any) -> tuple[Prior, int]:
    named = [("X", X), ("at", at)][: 1 + (at is not None)]
    if callable(kernel):
        sets = [to_dense(name, points) for name, points in named]
        points = np.concatenate(sets)
        _check_count(len(points))
        K = kernel(points, points)
        if isinstance(kernel, pm.gp.cov.BaseCovariance):
            K = current("kernel", K)
        if null_space is not None and not callable(null_space):
            raise TypeError("null_space must be a function of the points, as kernel is.")
        H = None if null_space is None else null_space(points)
    else:
        null_space = columns_over("null_space", null_space, point_axes(kernel, 0))
        K = to_dense("kernel", squared_up("kernel", kernel))
        check_hermitian("kernel", K)
        sets = [read_positions(name, points, len(K)) for name, points in named]
        points = np.concatenate(sets)
        H = None if null_space is None else to_dense("null_space", null_space, len(K))[points]
        K = K[np.ix_(points, points)]
    K, size = to_dense("kernel", K, len(points)), len(points)
    check_hermitian("kernel", K)
    H = np.zeros((size, 0)) if H is None else to_dense("null_space", H, size)
    return Prior(np.zeros(size), K, H), len(sets[0])


def representer(
    kernel: Any, X: Any, y: Any, sigma: Any = 0, *, at: Any = None, null_space: Any = None
) -> Expansion:
    """The weights of the f that minimises ‖Rf‖² + Σ|yᵢ − f(xᵢ)|²/sigma²: the posterior mean.

    Parameters
    ----------
    kernel
        A process; a function k(X, Xs) of points in rows, such as one from `pm.gp.cov`; or a matrix
        over a finite domain, whose points are then positions in it. Functions and matrices may be
        complex, and conditionally positive definite.
    X, y, sigma
        As for `condition`, but `y` may be complex. The default interpolates.
    at
        Where to evaluate f. Diffuse states are pinned at the earliest time of X and `at`.
    null_space
        The flat directions in columns, as a function or a matrix like `kernel`. A process brings
        its own.

    Returns
    -------
    Expansion
        ``alpha``, ``beta``, ``norm`` and ``values``, with outputs varying fastest.

    Examples
    --------
    >>> from pmde import D, ODE, kernels
    >>> fit = kernels.representer(ODE(D, noise=1), [0, 2], [1, 5], at=[1, 3])
    >>> fit.alpha, fit.beta, fit.values
    (array([-2.,  2.]), array([1.]), array([3., 5.]))
    """
    if not isinstance(kernel, Process | FieldSum):
        (mean, K, H), count = _of_function(kernel, null_space, X, at)
        y, sigma = by_point(X, y, sigma)
    elif null_space is None:
        (mean, K, H), count, y, sigma = _of_process(kernel, X, y, sigma, at)
    else:
        raise ValueError("null_space is given, but a process has its own. Leave it out.")
    if y.ndim == 2 and np.shape(sigma) in [y.shape[1:], (len(y), 1)]:
        sigma = np.broadcast_to(sigma, y.shape)
    seen, y, sigma = read_data(y, sigma, count)
    own = K[np.ix_(seen, seen)]
    weights, beta = Regression(own + np.diag(sigma**2), H[seen]).weights(y - mean[seen])
    alpha, asked = np.zeros(count, weights.dtype), slice(None if at is None else count, None)
    alpha[seen] = weights
    size = max(np.vdot(weights, own @ weights).real, 0) ** 0.5
    return Expansion(alpha, beta, float(size), (mean + K[:, seen] @ weights + H @ beta)[asked])
