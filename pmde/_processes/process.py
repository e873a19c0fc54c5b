"""What every process in time does."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable
from scipy import sparse

from pmde._inputs.arrays import is_symbolic, require_numbers
from pmde._inputs.calendars import TimeUnit
from pmde._inputs.limits import check_kernel_size
from pmde._inputs.types import Data, Dims, Idata, Likelihood, Seed
from pmde._inputs.values import Value
from pmde._ops.readings import readings_rv
from pmde._processes.binding import bind_rows, check_agreement
from pmde._processes.covariance import time_covariance
from pmde._processes.draws import Draws
from pmde._processes.fit import Fit
from pmde._processes.laplace.chain import SiteFit, likelihood_rv
from pmde._processes.laplace.family import Family
from pmde._processes.laplace.screening import check_reordered, read_family
from pmde._processes.latent import add_conditional, add_prior
from pmde._processes.problem import Problem
from pmde._processes.query import Query
from pmde._processes.readings import (
    Readings,
    check_errors,
    check_name,
    check_new_variable,
    read_readings,
)
from pmde._processes.realisations import note_realisation
from pmde._processes.regularizer import regularize
from pmde._processes.stability import check_distinct
from pmde._processes.terms import Term
from pmde._processes.time_posterior import LaplaceTimePosterior, TimePosterior
from pmde._solvers import dense
from pmde._solvers.chain.system import UNPINNED


def _posterior(
    name: str, problem: Problem, readings: Readings, family: Family | None
) -> TimePosterior:
    fit = Fit.frozen(problem, readings)
    if family is None:
        return TimePosterior(name, fit)
    return LaplaceTimePosterior(name, SiteFit.of(fit, family))


class Process:
    """A Gaussian process in time: one equation, or a sum ``a + b`` of independent ones."""

    def __init__(self, terms: tuple[Term, ...], time_unit: TimeUnit | None) -> None:
        self._terms, self._time_unit = terms, time_unit

    @property
    def name(self) -> str | None:
        """The name of an equation; a sum has none."""
        return self._terms[0].name if len(self._terms) == 1 else None

    def __repr__(self) -> str:
        sizes = [f"{term.name or 'unnamed'}, {term.sketch.n} states" for term in self._terms]
        return f"<{type(self).__name__}: {' + '.join(sizes)}>"

    def __add__(self, other: object) -> "Process":
        if not isinstance(other, Process):
            raise TypeError(
                f"Only processes add to a process, not a {type(other).__name__}. For a constant "
                "use mean=, and for a term that varies by row use offset=."
            )
        terms = self._terms + other._terms
        check_agreement(terms, (self._time_unit, other._time_unit))
        check_distinct(terms)
        return Process(terms, self._time_unit)

    def __radd__(self, other: object) -> "Process":
        return self if isinstance(other, int) and other == 0 else self + other  # for sum()

    def observe(
        self,
        name: str,
        X: Data,
        y: Data | None = None,
        sigma: Data | None = None,
        *,
        chol: Data | None = None,
        likelihood: Likelihood | None = None,
        offset: Data = 0,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        dims: Dims = None,
        independent: bool = False,
    ) -> TimePosterior:
        """Add the readings `y` to the current model, with the process integrated out.

        The log density and its gradient take time linear in the rows.

        Parameters
        ----------
        X
            Times, in any order and with repeats: numbers, periods, or with a `time_unit`, dates.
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
            The dimensions of the observed variable, which is in the order of their coordinates.
        independent
            Says that a second `observe` of this process is meant to be a separate realisation.
        """
        check_name(name, y)
        problem, readings, family, given = self._read(
            X, y, sigma, chol, likelihood, offset, inputs, unit, unit_dim, dims
        )
        rows, p = readings.y.shape
        column = p == 1 and (dims is None or isinstance(dims, str) or len(dims) != 2)
        dims = check_new_variable(name, dims, (rows,) if column else (rows, p))
        model = pm.modelcontext(None)

        # As a constant, NaN stays a missing value; in an array, PyMC would impute it.
        value = pt.as_tensor(readings.y[:, 0] if column else readings.y)
        if is_symbolic(y := given.data):
            value = y if y.ndim == value.ndim else y[:, 0] if column else y[:, None]
        layout, codes = problem.model_layout()
        system, known = problem.system, (readings.offset, value[:, None] if column else value)
        if family is None:
            rv = readings_rv(
                system, layout, codes, readings.sigma, *known, rows=rows, column=column
            )
        else:
            rv = likelihood_rv(system, layout, codes, family, *known, rows=rows, column=column)
        posterior = _posterior(model.name_for(name), problem, readings, family)
        model.register_rv(rv, name, observed=value, dims=dims)
        note_realisation(name, self._terms, independent)
        return posterior

    def condition(
        self,
        X: Data,
        y: Data,
        sigma: Data | None = None,
        *,
        chol: Data | None = None,
        likelihood: Likelihood | None = None,
        offset: Data = 0,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        dims: Dims = None,
    ) -> TimePosterior:
        """The `Posterior` that `observe` returns, with no variable in any model."""
        check_name("y", y)
        problem, readings, family, _ = self._read(
            X, y, sigma, chol, likelihood, offset, inputs, unit, unit_dim, dims
        )
        return _posterior(self.name or "y", problem, readings, family)

    def prior(
        self,
        name: str,
        X: Data | None = None,
        *,
        reparameterize: bool = True,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        dims: Dims = None,
    ) -> Variable:
        """Add the output at X to the current model as a latent variable, for any likelihood.

        By default the sampler sees standard normals, ``{name}_innovations``, and the diffuse
        states, ``{name}_flat``; that suits weak data. With ``reparameterize=False`` it sees the
        states, ``{name}_states``, under ‖Rx − u‖²; that suits strong data, and R must exist.
        """
        check_name(name)
        problem = bind_rows(
            self._terms, self._time_unit, X, inputs=inputs, unit=unit, unit_dim=unit_dim, dims=dims
        )[0]
        variable = add_prior(name, self._terms, problem, reparameterize, dims)
        note_realisation(name, self._terms, True)
        return variable

    def conditional(
        self,
        name: str,
        at: Data,
        *,
        given: Variable,
        inputs: Data | None = None,
        unit: Data | None = None,
        dims: Dims = None,
        states: bool = False,
        component: str | int | None = None,
    ) -> Variable:
        """Continue `given`, a variable from `prior`, to the times `at`, hidden states included.

        Draw it with `pm.sample_posterior_predictive`. The arguments are as for
        `Posterior.conditional`.
        """
        return add_conditional(name, self._terms, at, given, dims, inputs, unit, states, component)

    def simulate(
        self,
        X: Data,
        idata: Idata = None,
        *,
        draws: int | None = None,
        random_seed: Seed = None,
        sigma: Data | None = None,
        chol: Data | None = None,
        offset: Data = 0,
        states: bool = False,
        inputs: Data | None = None,
        unit: Data | None = None,
        unit_dim: str | None = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Draw paths with no data attached; with `sigma` or `chol`, draw readings.

        Coefficients come from `idata`. A random variable that is not in it is drawn for each path,
        given its parents, which predicts a new unit from the population. The result is as for
        `Posterior.sample`.
        """
        source, noisy = Draws(idata), sigma is not None or chol is not None
        if noisy:
            check_errors(sigma, chol, None)
        problem, frame, _ = bind_rows(
            self._terms,
            self._time_unit,
            X,
            inputs=inputs,
            unit=unit,
            unit_dim=unit_dim,
            chol=chol,
            coords=source.dim_labels(),
        )
        if problem.system.shape.d:
            raise ValueError(
                "start is diffuse, which is no distribution to draw from. Pass a Start, or draw "
                "from a Posterior."
            )
        shape = len(problem.rows), problem.system.shape.p
        nothing = Value("y", np.full(shape, np.nan), shape)
        fit = Fit.frozen(problem, read_readings(frame, nothing, 0, 0, shape[1]))
        noise = noisy if sigma is None else sigma
        query = Query.read(fit, None, states, None, noise, offset, frame=frame)
        if len(np.unique(problem.rows.codes)) > 1:
            source.check_not_shared(problem.system.values)
        paths = replace(query, free=True).paths(source, draws, random_seed, progressbar)
        return paths.rename(self.name)

    def kernel(self, X: Data, Xs: Data | None = None) -> np.ndarray:
        """The closed-form covariance of the output at X and Xs, with outputs varying fastest.

        Diffuse states are pinned at the start, which by default is the earliest of all the times.
        """
        problem = self._plain(self._terms, X)
        others = problem.rows if Xs is None else problem.rows.select(Xs, None, "Xs")
        replace(problem, rows=problem.rows + others).check_start("Xs", others)
        t, s = problem.rows.times, others.times
        check_kernel_size(len(t) * problem.system.shape.p, len(s) * problem.system.shape.p)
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

    def null_space(self, X: Data) -> np.ndarray:
        """The flat directions at X: the output's response to each diffuse state, in columns."""
        problem = self._plain(self._terms, X)
        t, equations = problem.rows.times, map(problem.system.equation, problem.terms)
        return np.hstack([dense.flat_directions(equation, t, t.min()) for equation in equations])

    def regularizer(
        self, X: Data | None = None, *, inputs: Data | None = None
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """The sparse R and the u for which the states at X have density ∝ exp(−½‖Rx − u‖²).

        x stacks the states row by row of X; for a sum, one term's after another's. R does not exist
        if a time repeats, or if the noise or the start leaves a direction certain.
        """
        return self._regularizer(X, inputs=inputs, driven=True)

    def precision(self, X: Data | None = None) -> sparse.csr_array:
        """RᵀR, for the R of `regularizer`."""
        R = self._regularizer(X)[0]
        return sparse.csr_array(R.T @ R)

    def _regularizer(
        self, X: Data, driven: bool = False, inputs: Data | None = None
    ) -> tuple[sparse.csr_array, np.ndarray]:
        self._plain(self._terms, X, driven, inputs)
        own = [self._plain((t,), X, driven, inputs if t.sketch.k else None) for t in self._terms]
        Rs, us = zip(*map(regularize, own), strict=True)
        return sparse.csr_array(sparse.block_diag(Rs)), np.concatenate(us)

    def _plain(
        self, terms: tuple[Term, ...], X: Data, driven: bool = False, inputs: Data | None = None
    ) -> Problem:
        """One series, with numbers for its coefficients."""
        problem = bind_rows(terms, self._time_unit, X, driven=driven, inputs=inputs)[0]
        require_numbers(problem.system.values)
        return problem

    def _read(
        self,
        X: Data,
        y: Data,
        sigma: Data | None,
        chol: Data | None,
        likelihood: Likelihood | None,
        offset: Data,
        inputs: Data | None,
        unit: Data | None,
        unit_dim: str | None,
        dims: Dims,
    ) -> tuple[Problem, Readings, Family | None, Value]:
        check_errors(sigma, chol, likelihood)
        problem, frame, value = bind_rows(
            self._terms,
            self._time_unit,
            X,
            y=y,
            inputs=inputs,
            unit=unit,
            unit_dim=unit_dim,
            dims=dims,
            chol=chol,
        )
        assert value is not None
        codes, p = problem.rows.codes, problem.system.shape.p
        readings = read_readings(frame, value, 0 if sigma is None else sigma, offset, p)
        counts = np.bincount(codes, (~np.isnan(readings.y)).sum(axis=1))[codes]
        if counts.min() < problem.system.shape.d:
            problem.check_status(UNPINNED, codes[counts.argmin()])
        if likelihood is None:
            return problem, readings, None, value
        family = read_family(likelihood, readings.y if p > 1 else readings.y[:, 0], value.shape, 1)
        if frame.columns is not None:
            check_reordered(family)
        return problem, readings, family, value
