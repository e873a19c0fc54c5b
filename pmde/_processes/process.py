"""What every process in time does."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from scipy import sparse

from pmde._inputs.arrays import current, is_symbolic, require_numbers
from pmde._ops.readings import readings_rv
from pmde._processes.binding import bind_rows, shared_hold
from pmde._processes.covariance import time_covariance
from pmde._processes.draws import Draws
from pmde._processes.fit import Fit
from pmde._processes.laplace.chain import SiteFit, likelihood_rv
from pmde._processes.laplace.family import Family
from pmde._processes.laplace.screening import read_family
from pmde._processes.latent import add_conditional, add_prior
from pmde._processes.problem import Problem
from pmde._processes.query import Query
from pmde._processes.readings import Readings, check_new_variable, read_errors, read_readings
from pmde._processes.regularizer import regularize
from pmde._processes.stability import check_distinct
from pmde._processes.terms import Term
from pmde._processes.time_posterior import LaplaceTimePosterior, TimePosterior
from pmde._solvers import dense
from pmde._solvers.chain.system import STEP, UNPINNED


def _posterior(
    name: str, problem: Problem, readings: Readings, family: Family | None
) -> TimePosterior:
    fit = Fit.frozen(problem, readings)
    if family is None:
        return TimePosterior(name, fit)
    return LaplaceTimePosterior(name, SiteFit.of(fit, family))


class Process:
    """A Gaussian process in time: one equation, or a sum ``a + b`` of independent ones."""

    def __init__(self, terms: tuple[Term, ...], time_unit: pd.Timedelta | None) -> None:
        self._terms, self._time_unit = terms, time_unit

    @property
    def name(self) -> str | None:
        """The name of an equation; a sum has none."""
        return self._terms[0].name if len(self._terms) == 1 else None

    def __repr__(self) -> str:
        sizes = [f"{term.name or 'unnamed'}, {term.sketch.n} states" for term in self._terms]
        return f"<{type(self).__name__}: {' + '.join(sizes)}>"

    def __add__(self, other: Any) -> "Process":
        if not isinstance(other, Process):
            raise TypeError(
                f"Only processes add to a process, not a {type(other).__name__}. For a constant "
                "use mean=, and for a term that varies by row use offset=."
            )
        terms = self._terms + other._terms
        driven = [term for term in terms if term.sketch.k]
        agreements: dict[str, set[Any]] = {
            "time_unit": {self._time_unit, other._time_unit},
            "kind of time": {"discrete" if t.hold == STEP else "continuous" for t in terms},
            "number of outputs": {term.sketch.p for term in terms},
            "number of inputs, if they have any": {term.sketch.k for term in driven},
            "hold, if they have inputs": {term.hold == shared_hold(terms) for term in driven},
        }
        for what, found in agreements.items():
            if len(found) > 1:
                raise ValueError(f"The terms of a sum must share their {what}. Make them agree.")
        check_distinct(terms)
        return Process(terms, self._time_unit)

    def __radd__(self, other: Any) -> "Process":
        return self if isinstance(other, int) and other == 0 else self + other  # for sum()

    def observe(
        self,
        name: str,
        X: Any,
        y: Any,
        sigma: Any = None,
        *,
        chol: Any = None,
        likelihood: Any = None,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        dims: Any = None,
    ) -> TimePosterior:
        """Add the readings `y` to the current model, with the process integrated out.

        The log density and its gradient take time linear in the rows.

        Parameters
        ----------
        X
            Times, in any order and with repeats: numbers, or with a `time_unit`, dates.
        y
            (rows,) or (rows, outputs). NaN is a missing value.
        sigma
            The standard deviation of the errors, broadcast against `y`; 0 means exact.
        chol
            In place of `sigma`, a factor of the errors' covariance across outputs.
        likelihood
            In place of `sigma`, a function from the output plus `offset`, shaped like `y`, to a
            pointwise distribution: ``lambda f: pm.Poisson.dist(pm.math.exp(f))``. Laplace's method
            then integrates the process out.
        offset
            Added to the output, broadcast against `y`: a regression term, say.
        inputs
            (rows,) or (rows, inputs).
        unit
            One label for each row. Units are independent given the coefficients.
        unit_dim
            The model's coordinate that orders coefficients with one value per unit.
        dims
            The dimensions of the observed variable.
        """
        problem, readings, family = self._read(
            X, y, sigma, chol, likelihood, offset, inputs, unit, unit_dim
        )
        rows, p = readings.y.shape
        column = p == 1 and (dims is None or isinstance(dims, str) or len(dims) != 2)
        dims = check_new_variable(name, dims, (rows,) if column else (rows, p))
        model = pm.modelcontext(None)
        if dims and not column and model.coords.get(dims[1]) is not None:
            readings = replace(readings, outputs=pd.Index(model.coords[dims[1]]))

        # As a constant, NaN stays a missing value; in an array, PyMC would impute it.
        value = pt.as_tensor(readings.y[:, 0] if column else readings.y)
        if is_symbolic(y):
            value = y if y.ndim == value.ndim else y[:, 0] if column else y[:, None]
        layout, codes = problem.model_layout()
        build, errors = (readings_rv, readings.sigma) if family is None else (likelihood_rv, family)
        known = errors, readings.offset, value[:, None] if column else value
        rv = build(problem.system, layout, codes, *known, rows=rows, column=column)
        posterior = _posterior(model.name_for(name), problem, readings, family)
        model.register_rv(rv, name, observed=value, dims=dims)
        return posterior

    def condition(
        self,
        X: Any,
        y: Any,
        sigma: Any = None,
        *,
        chol: Any = None,
        likelihood: Any = None,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        dims: Any = None,
    ) -> TimePosterior:
        """The `Posterior` that `observe` returns, with no model. `dims` is then unused."""
        problem, readings, family = self._read(
            X, y, sigma, chol, likelihood, offset, inputs, unit, unit_dim
        )
        return _posterior(self.name or "y", problem, readings, family)

    def prior(
        self,
        name: str,
        X: Any = None,
        *,
        reparameterize: bool = True,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        dims: Any = None,
    ) -> Any:
        """Add the output at X to the current model as a latent variable, for any likelihood.

        By default the sampler sees standard normals, ``{name}_innovations``, and the diffuse
        states, ``{name}_flat``; that suits weak data. With ``reparameterize=False`` it sees the
        states, ``{name}_states``, under ‖Rx − u‖²; that suits strong data, and R must exist.
        """
        problem = bind_rows(
            self._terms, self._time_unit, X, inputs=inputs, unit=unit, unit_dim=unit_dim
        )
        return add_prior(name, self._terms, problem, reparameterize, dims)

    def conditional(
        self,
        name: str,
        at: Any,
        *,
        given: Any,
        inputs: Any = None,
        unit: Any = None,
        dims: Any = None,
        states: bool = False,
        component: str | int | None = None,
    ) -> Any:
        """Continue `given`, a variable from `prior`, to the times `at`, hidden states included.

        Draw it with `pm.sample_posterior_predictive`. The arguments are as for
        `Posterior.conditional`.
        """
        options = {"inputs": inputs, "unit": unit, "states": states, "component": component}
        return add_conditional(name, self._terms, at, given, dims, **options)

    def simulate(
        self,
        X: Any,
        idata: Any = None,
        *,
        draws: int | None = None,
        random_seed: Any = None,
        sigma: Any = None,
        chol: Any = None,
        offset: Any = 0,
        states: bool = False,
        inputs: Any = None,
        unit: Any = None,
        unit_dim: str | None = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Draw paths with no data attached; with `sigma` or `chol`, draw readings.

        Coefficients come from `idata`. A random variable that is not in it is drawn for each path,
        given its parents, which predicts a new unit from the population. The result is as for
        `Posterior.sample`.
        """
        source, noisy = Draws(idata), sigma is not None or chol is not None
        p = self._terms[0].sketch.p
        errors = read_errors(sigma, chol, None, p) if noisy else None
        problem = bind_rows(
            self._terms,
            self._time_unit,
            X,
            inputs=inputs,
            unit=unit,
            unit_dim=unit_dim,
            chol=errors,
            coords=source.dim_labels(),
        )
        if problem.system.shape.d:
            raise ValueError(
                "start is diffuse, which is no distribution to draw from. Pass a Start, or draw "
                "from a Posterior."
            )
        rows = len(problem.rows)
        fit = Fit.frozen(problem, read_readings(np.full((rows, p), np.nan), 0, 0, rows, p))
        query = Query.read(fit, None, states, None, noisy if sigma is None else sigma, offset)
        paths = replace(query, free=True).paths(source, draws, random_seed, progressbar)
        return paths.rename(self.name)

    def kernel(self, X: Any, Xs: Any = None) -> np.ndarray:
        """The closed-form covariance of the output at X and Xs, with outputs varying fastest.

        Diffuse states are pinned at the start, which by default is the earliest of all the times.
        """
        problem = self._plain(self._terms, X)
        others = problem.rows if Xs is None else problem.rows.select(Xs, None, "Xs")
        replace(problem, rows=problem.rows + others).check_start("Xs", others)
        t, s = problem.rows.times, others.times
        start = np.nan_to_num(problem.origins[0], nan=min(t.min(), s.min()))
        return np.sum(
            [dense.covariance(problem.system.equation(b), t, s, start[b]) for b in problem.terms], 0
        )

    def cov_func(self) -> pm.gp.cov.Covariance:
        """The kernel as a covariance function for `pm.gp`, differentiable in the coefficients.

        It is refused with diffuse states, and for a `Start` that has no `time`. Its X has a
        column of times, and with several outputs one more for the output's number.
        """
        return time_covariance(self._terms, self._time_unit)

    def null_space(self, X: Any) -> np.ndarray:
        """The flat directions at X: the output's response to each diffuse state, in columns."""
        problem = self._plain(self._terms, X)
        t, equations = problem.rows.times, map(problem.system.equation, problem.terms)
        return np.hstack([dense.flat_directions(equation, t, t.min()) for equation in equations])

    def regularizer(
        self, X: Any = None, *, inputs: Any = None
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """The sparse R and the u for which the states at X have density ∝ exp(−½‖Rx − u‖²).

        x stacks the states row by row of X; for a sum, one term's after another's. R does not exist
        if a time repeats, or if the noise or the start leaves a direction certain.
        """
        return self._regularizer(X, inputs=inputs, driven=True)

    def precision(self, X: Any = None) -> sparse.csr_array:
        """RᵀR, for the R of `regularizer`."""
        R = self._regularizer(X)[0]
        return sparse.csr_array(R.T @ R)

    def _regularizer(self, X: Any, **options: Any) -> tuple[sparse.csr_array, np.ndarray]:
        self._plain(self._terms, X, **options)
        own = [self._plain((t,), X, **(options if t.sketch.k else {})) for t in self._terms]
        Rs, us = zip(*map(regularize, own), strict=True)
        return sparse.csr_array(sparse.block_diag(Rs)), np.concatenate(us)

    def _plain(
        self, terms: tuple[Term, ...], X: Any, driven: bool = False, inputs: Any = None
    ) -> Problem:
        """One series, with numbers for its coefficients."""
        problem = bind_rows(terms, self._time_unit, X, driven=driven, inputs=inputs)
        require_numbers(problem.system.values)
        return problem

    def _read(
        self,
        X: Any,
        y: Any,
        sigma: Any,
        chol: Any,
        likelihood: Any,
        offset: Any,
        inputs: Any,
        unit: Any,
        unit_dim: str | None,
    ) -> tuple[Problem, Readings, Family | None]:
        p = self._terms[0].sketch.p
        errors = read_errors(sigma, chol, likelihood, p)
        problem = bind_rows(
            self._terms,
            self._time_unit,
            X,
            inputs=inputs,
            unit=unit,
            unit_dim=unit_dim,
            chol=errors,
        )
        codes = problem.rows.codes
        readings = read_readings(y, 0 if sigma is None else sigma, offset, len(codes), p)
        counts = np.bincount(codes, (~np.isnan(readings.y)).sum(axis=1))[codes]
        if counts.min() < problem.system.shape.d:
            problem.check_status(UNPINNED, codes[counts.argmin()])
        if likelihood is None:
            return problem, readings, None
        values = readings.y if p > 1 else readings.y[:, 0]
        return problem, readings, read_family(likelihood, values, np.shape(current("y", y)), 1)
