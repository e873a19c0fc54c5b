"""A process conditioned on observations."""

from collections.abc import Hashable
from html import escape
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pmde._approximate.fit import Names
from pmde._inputs.coordinates import plain_labels
from pmde._inputs.doses import Doses
from pmde._inputs.draws import Draws
from pmde._inputs.types import Data, Dims, Idata, Matrix, Seed
from pmde._inputs.varying import Coefficient
from pmde._model.arguments import Request
from pmde._observations.gaussian import log_density
from pmde._observations.non_gaussian import NonGaussian
from pmde._observations.observations import Observations
from pmde._observations.paths.observations import OnPath
from pmde._plots.panels import Panels
from pmde._posterior.checks.densities import check_method
from pmde._posterior.checks.entries import by_entry, without_each
from pmde._posterior.checks.groups import by_group
from pmde._posterior.checks.one_step import OneStep
from pmde._posterior.checks.provenance import Stored, check_provenance
from pmde._posterior.correction import correct
from pmde._posterior.description import describe
from pmde._posterior.effects import Effects
from pmde._posterior.figures import choice, drawing, vpc
from pmde._posterior.figures.showing import Options
from pmde._posterior.forecasts.backtest import Backtest
from pmde._posterior.forecasts.refitting import Refitter
from pmde._posterior.mixtures.marginals import Transform
from pmde._posterior.mixtures.statistics import Statistics
from pmde._posterior.populations.new_units import inquire
from pmde._posterior.populations.population import NewUnits
from pmde._posterior.replicates import Noise, ask
from pmde._posterior.summary import tabulate


def _check_at(at: object) -> None:
    """Refuse draws in the place of the times or places."""
    if isinstance(at, xr.DataTree):
        raise TypeError(
            "The first argument is at, the times or places to predict, but it holds draws. For the "
            "fitted rows, pass the draws by name, as in plot(idata=idata)."
        )


class Posterior:
    """A process given its observations: the result of `observe` and of `condition`.

    Its methods predict, summarise, check and plot the fit. It keeps the data that it was built
    with, and each method takes the parameters as `idata`. That is the result of `pm.sample` or
    `approximate`, whose draws the method runs over, or a point such as that of `pm.find_MAP`.
    Without `idata`, every coefficient must be a plain number.

    The result of `observe` refuses draws that were sampled given other data, while the result of
    `condition` takes any draws. Under a `likelihood`, results are approximated by the fit's
    `method`, and `correct` measures the error.

    Examples
    --------
    >>> from pmde import D, ODE
    >>> posterior = ODE(D + 1, noise=1).condition([0, 1, 2], [0.3, 0.5, -0.1], sigma=0.1)
    >>> posterior.predict([0.5, 3])["mean"].values.round(2)
    array([ 0.35, -0.03])
    """

    def __init__(
        self, name: str, observations: Observations, stored: tuple[Stored, ...] = ()
    ) -> None:
        self._name = name
        self._observations = observations
        self._model = observations.model
        self._stored = stored
        #: The PyMC model that holds the observed variable; None for what `condition` returns.
        self._owner: pm.Model | None = pm.modelcontext(None).root if stored else None

    def __repr__(self) -> str:
        return f"<{describe(self._name, self._observations)}>"

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(repr(self)[1:-1])}</pre>'

    def _draws(self, idata: Idata) -> Draws:
        check_provenance(idata, self._stored)
        return Draws(idata)

    def _to_reweigh(self, idata: Idata) -> Draws:
        draws = self._draws(idata)
        check_method(idata, self._owner, self._observations)
        return draws

    def _leave_one_out(
        self, draws: Draws, show: bool, rng: np.random.Generator | None = None
    ) -> dict[str, xr.DataArray]:
        terms = self._observations.leave_one_out(draws, show, rng)
        return {key: by_entry(self._name, self._observations, x, draws) for key, x in terms.items()}

    def _by_unit(self, draws: Draws, show: bool) -> xr.DataArray:
        observations = self._observations
        units = self._model.frame.units
        if units.labels is None or units.used is None:
            raise ValueError("per='unit' needs a fit with unit=. Use per='reading' or per='all'.")
        answers = observations.answers(lambda case, _: [observations.by_unit(case)], draws, show)
        values = np.array(list(answers))[:, 0, units.used]
        coords = {**draws.coords, f"{self._name}_unit": plain_labels(units.labels[units.used])}
        return xr.DataArray(values.reshape(*draws.shape, -1), coords, list(coords))

    def _one_step(self, idata: Idata, show: bool) -> tuple[xr.DataArray, xr.DataArray]:
        """Each reading's standardised residual and precision given the earlier ones; else NaN."""
        draws = self._draws(idata)
        one_step = OneStep(self._observations)
        terms = np.array(list(one_step.each(draws, show))).swapaxes(0, 1)
        z, precision = (one_step.rows.wrap(x, draws.coords) for x in terms)
        return z.rename(self._name), precision

    def summary(
        self,
        idata: Idata = None,
        *,
        correct_mean: bool = True,
        progressbar: bool = True,
        **options: Any,
    ) -> pd.DataFrame | xr.Dataset:
        """Tabulate the parameters, followed by the coefficients of any `Regression`.

        The parameters that have a value for each unit come after those of the population.
        The mean, sd and interval of a coefficient are those of its mixture over the draws.
        Coefficients are integrated out and not sampled, so their diagnostics are NaN.

        Parameters
        ----------
        idata, correct_mean, progressbar
            As for `predict`.
        **options
            Those of `az.summary`, such as ``kind``, ``ci_prob``, ``ci_kind`` and ``var_names``,
            which also takes the names of regressions. Nothing is rounded without ``round_to``.

        Returns
        -------
        pandas.DataFrame
            With the columns of `az.summary`. Coefficients are named as in ``regression[Days]``.

        Examples
        --------
        >>> from pmde import Regression
        >>> fit = Regression("x").condition({"x": [0, 1, 2]}, [1, 3, 5], sigma=1)
        >>> fit.summary(kind="stats", round_to=2)
                               mean   sd  eti89_lb  eti89_ub
        regression[Intercept]  1.00 0.91     -0.46      2.46
        regression[x]          2.00 0.71      0.87      3.13
        """
        draws = self._draws(idata)
        if isinstance(self._observations, OnPath):
            self._observations.check_draws(draws)
        return tabulate(self._observations, draws, correct_mean, progressbar, **options)

    def log_marginal_likelihood(
        self, idata: Idata = None, *, progressbar: bool = True
    ) -> float | xr.DataArray:
        """Compute the log density of `y` given the parameters, with the process integrated out.

        Every constant is included.

        Parameters
        ----------
        idata, progressbar
            As for `predict`.

        Returns
        -------
        float or xarray.DataArray
            One number, or if `idata` has draws, a value for each ``chain`` and ``draw``.

        Examples
        --------
        A random walk has the density of its increments: here, of one standard normal at zero.

        >>> from pmde import D, ODE
        >>> walk = ODE(D, noise=1).condition([0, 1], [5, 5], sigma=0)
        >>> round(walk.log_marginal_likelihood(), 4)
        -0.9189
        """
        draws = self._draws(idata)
        observations = self._observations
        answers = observations.answers(
            lambda case, _: [observations.log_density(case)], draws, progressbar
        )
        values = [value for (value,) in answers]
        if not draws.coords:
            return float(values[0])
        return xr.DataArray(np.reshape(values, draws.shape), draws.coords, name=self._name)

    def predict(
        self,
        at: Matrix | None = None,
        idata: Idata = None,
        *,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Noise = False,
        offset: Coefficient | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
        doses: Doses | None = None,
        covariates: Data | None = None,
        average: Data = 0,
        new_units: NewUnits = False,
        filtered: bool = False,
        transform: Transform | None = None,
        quantiles: Data | None = None,
        above: float | None = None,
        correct_mean: bool = True,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Compute the posterior mean and standard deviation of the output, at any times or places.

        The results include the uncertainty in the parameters, since they mix over the draws.

        Parameters
        ----------
        at
            Where to predict. Times may be in any order, and may lie between, before or after the
            data. A field takes points. The default is X, or a field's whole domain. For a field, a
            `PDE` or a sum, `at` may be a raster: an xarray Dataset or DataArray, whose coordinates
            and variables are the columns. A cell that lies outside the domain, or lacks a
            covariate, gives NaN.
        idata
            The parameters: the draws from `pm.sample` or `approximate`, or one point as a dict. It
            may be left out if every coefficient is a plain number.
        states
            Whether to give the states, such as f and f′, in place of the output. A sum of effects
            has states if it supports `one_step_ahead`. They are the states of its effects, before
            any weight.
        component
            One term of a sum to give alone, by its name or its position.
        pred_noise
            Whether to add the measurement errors, and so predict new observations. If `sigma`
            differs by row, give the standard deviations at the new rows here. Under a `likelihood`,
            the moments of the observations come from 4,000 draws. If the likelihood differs by row,
            give a function like it for the new rows.
        offset
            Added to the result. The default is the fit's offset, except with `component` or
            `states`; 0 leaves it out. If the fit's offset is an array that differs by row, new rows
            need their own.
        inputs
            The known inputs, with one row for each row of `at`. Only the rows after the unit's last
            fitted time are used.
        unit
            The subject or series of each row of `at`, or one label for all rows. Without `at`, it
            lists the units to predict.
        doses
            Further `Doses`, from the unit's last observation on. They are added to those of the
            fit.
        covariates
            A table with one row for each row of `at`. Between fitted rows the dynamics stay those
            of the fit, so there only `Varying` outputs use it.
        average
            Gives the mean of the output over this long before each time. The default is the value
            at that time.
        new_units
            Whether to predict new subjects from the population. Every free variable that has
            entries by unit is drawn afresh given its parents, and then so is the unit's path.
            Without `at`, the fitted design is repeated, doses and covariates included. With `at`,
            the labels in `unit` are new, and only the doses in `doses` are given. In a sum, name
            the columns whose `Groups` and `by` effects are redrawn. Results mix over at least 4,000
            draws of those variables.
        filtered
            Whether to use only the observations at or before each time. With an improper prior, the
            result is NaN until those observations make it proper. The draws of the parameters have
            still seen all the data. A sum of effects can be filtered if it supports
            `one_step_ahead`.
        transform
            A monotone NumPy function, such as ``np.exp``. All results are then those of
            transform(f), so ``"mean"`` is the mean of exp(f) and not the exp of a mean. Under
            expectation propagation, an observed value keeps its skew.
        quantiles
            Probabilities, such as ``[0.05, 0.95]``. Adds the variable ``"quantiles"``, which leads
            with the dimension ``quantile``.
        above
            A threshold. Adds ``"above"``, the probability that transform(f) exceeds it. With
            `transform`, `quantiles` or `above`, a result of 10,000 values or more is interpolated
            between some of the draws, if its measured error is under 0.01 standard deviations.
        correct_mean
            Under Laplace's method, True centres the result near the posterior mean. False centres
            it on the mode, as lme4 and TMB do.
        progressbar
            Whether to show a progress bar for work that lasts over a second.

        Returns
        -------
        xarray.Dataset
            The variables ``"mean"`` and ``"sd"``. They run over ``time``, or with units over
            ``row``, and then over any ``output`` or ``state``. For a field they run over ``point``,
            ``node`` or the grid's axes, and for a sum of effects over ``row``. For a raster they
            have its dimensions.

        Examples
        --------
        >>> import numpy as np
        >>> from pmde import D, ODE
        >>> posterior = ODE(D + 1, noise=1).condition([0, 1, 2], [0.3, 0.5, -0.1], sigma=0.1)
        >>> result = posterior.predict([3], transform=np.exp, quantiles=[0.05, 0.95], above=1)
        >>> result["quantiles"].values.round(2).ravel(), result["above"].values.round(2)
        (array([0.33, 2.85]), array([0.48]))
        """
        _check_at(at)
        request = Request(at, states, component, inputs, unit, None, doses, covariates, average)
        statistics = Statistics.read(transform, quantiles, above)
        draws_readings = isinstance(self._observations, NonGaussian) and pred_noise is not False
        request = request._replace(filtered=bool(filtered), marginal=not draws_readings)
        options = pred_noise, offset, self._draws(idata), new_units, correct_mean
        return inquire(self._observations, request, *options).summarise(statistics, progressbar)

    def sample(
        self,
        at: Matrix | None = None,
        idata: Idata = None,
        *,
        draws: int | None = None,
        random_seed: Seed = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Noise = False,
        offset: Coefficient | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
        doses: Doses | None = None,
        covariates: Data | None = None,
        average: Data = 0,
        new_units: NewUnits = False,
        correct_mean: bool = True,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Draw whole paths or maps from the posterior.

        The values within a path are drawn jointly. So use this for a quantity that depends on
        several times or places, such as a total or a maximum.

        Parameters
        ----------
        at, idata
            As for `predict`.
        draws
            The number of paths in all, which are returned as one chain. Their parameters are picked
            from `idata` at random, and as evenly as possible. By default there is one path for each
            draw in `idata`.
        random_seed
            An integer or a Generator, which makes the draws repeatable.
        states, component, pred_noise, offset, inputs, unit, doses, covariates, average
            As for `predict`.
        new_units, correct_mean, progressbar
            As for `predict`.

        Returns
        -------
        xarray.DataArray
            The paths. The dimensions are ``chain`` and ``draw``, and then those of `predict`.

        Examples
        --------
        A random walk stays above its last value for two more steps with probability 3/8.

        >>> from pmde import D, ODE
        >>> walk = ODE(D, noise=1).condition([0], [5], sigma=0)
        >>> paths = walk.sample([1, 2], draws=4000, random_seed=0)
        >>> round(float((paths > 5).all("time").mean()), 1)
        0.4
        """
        _check_at(at)
        request = Request(at, states, component, inputs, unit, None, doses, covariates, average)
        options = pred_noise, offset, self._draws(idata), new_units, correct_mean
        inquiry = inquire(self._observations, request, *options)
        return inquiry.paths(draws, random_seed, progressbar).rename(self._name)

    def effects(
        self, idata: Idata = None, *, correct_mean: bool = True, progressbar: bool = True
    ) -> dict[str, xr.Dataset]:
        """Compute the posterior mean and standard deviation of each effect in an additive model.

        Parameters
        ----------
        idata, correct_mean, progressbar
            As for `predict`.

        Returns
        -------
        dict of xarray.Dataset
            For the name of each effect, its ``"mean"`` and ``"sd"`` before any weight by row. Each
            effect has its own coordinates: ``coefficient``; ``group`` and ``term``; ``time``;
            ``node``; or a grid's axes. An effect with `by` has ``unit`` too. Where two effects
            differ on a coordinate, it is prefixed with their names. `sel` also takes the names of
            the table's own columns.

        Examples
        --------
        The group effects are shrunk halfway to zero.

        >>> from pmde import Groups, Regression
        >>> additive = Regression("1") + Groups("clinic", 1)
        >>> effects = additive.condition({"clinic": ["p", "q"]}, [6, 14], sigma=1).effects()
        >>> effects["clinic"]["mean"].values.round(6).ravel()
        array([-2.,  2.])
        """
        asked = Effects(self._observations)
        query = asked.query.with_mean(correct_mean)
        return asked.split(query.moments(self._draws(idata), progressbar))

    def sample_effects(
        self,
        idata: Idata = None,
        *,
        draws: int | None = None,
        random_seed: Seed = None,
        correct_mean: bool = True,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Draw all the effects of an additive model jointly, as contrasts between them need.

        Parameters
        ----------
        idata, draws, random_seed, correct_mean, progressbar
            As for `sample`.

        Returns
        -------
        xarray.Dataset
            A variable for each effect. Its dimensions are ``chain`` and ``draw``, and then the
            effect's own, as in `effects`.

        Examples
        --------
        This is the probability that the slope is positive.

        >>> from pmde import Regression
        >>> fit = Regression("1 + x").condition({"x": [0, 1, 2]}, [1, 3, 3], sigma=1)
        >>> draws = fit.sample_effects(draws=4000, random_seed=0)
        >>> round(float((draws["regression"].sel(coefficient="x") > 0).mean()), 1)
        0.9
        """
        asked = Effects(self._observations)
        query = asked.query.with_mean(correct_mean)
        return asked.gather(query.paths(self._draws(idata), draws, random_seed, progressbar))

    def conditional(
        self,
        name: str,
        at: Matrix | None,
        *,
        dims: Dims = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Noise = False,
        offset: Coefficient | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
        doses: Doses | None = None,
        covariates: Data | None = None,
        average: Data = 0,
        correct_mean: bool = True,
    ) -> Variable:
        """Add a path from the posterior to the current model, so that other variables can use it.

        Add it after sampling, and draw it with `pm.sample_posterior_predictive`. The path is a
        function of the parameters and of the new standard normals ``{name}_normals``. It has no
        gradient.

        Parameters
        ----------
        name
            The name of the new variable.
        at
            As for `predict`.
        dims
            The dimensions of the new variable.
        states, component, pred_noise, offset, inputs, unit, doses, covariates, average
            As for `predict`.
        correct_mean
            As for `predict`.

        Returns
        -------
        TensorVariable
            The process at `at`, given the observations.

        Examples
        --------
        >>> import pymc as pm
        >>> from pmde import D, ODE
        >>> with pm.Model() as model:
        ...     fit = ODE(D, pm.HalfNormal("noise")).observe("y", [0, 1], [3, 5], sigma=0.1)
        ...     total = pm.Deterministic("total", fit.conditional("forecast", [2, 3]).sum())
        >>> model.free_RVs, model.deterministics
        ([noise, forecast_normals], [forecast, total])
        """
        request = Request(at, states, component, inputs, unit, dims, doses, covariates, average)
        query = ask(self._observations, request, pred_noise, offset).with_mean(correct_mean)
        return query.variable(name, dims)

    def compute_log_likelihood(
        self,
        idata: xr.DataTree,
        per: str | None = None,
        *,
        groups: Data | None = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Store the log densities that ArviZ needs to compare models, in `idata`.

        They go into ``idata["log_likelihood"][name]``, and the other variables of that group are
        kept.

        Parameters
        ----------
        idata
            The draws from `pm.sample` or `approximate`. It is changed in place.
        per
            ``"reading"``, the default, is for `az.loo` and `az.compare`. It gives log p(yᵢ | all
            other y, parameters) for each observation that is not missing, along the dimension
            ``{name}_entry``. These are exact for Gaussian errors; under a `likelihood`, a warning
            reports a large error. ``"unit"`` gives the joint density of each subject or series
            along ``{name}_unit``, for leaving one unit out. ``"all"`` gives the joint density of
            all the data, which `az.psense` needs.
        groups
            In place of `per`: a column's name, or one label for each row. For each label it gives
            the joint density of that group's observations given all the others, along
            ``{name}_group``. With `az.loo` that is k-fold, spatial-block or leave-one-subject-out
            cross-validation. Each group takes one pass over the draws.
        progressbar
            As for `predict`.

        Returns
        -------
        xarray.DataTree
            `idata` itself.

        Examples
        --------
        >>> import pymc as pm, xarray as xr
        >>> from pmde import D, ODE
        >>> with pm.Model():
        ...     process = ODE(D + 1, pm.HalfNormal("noise"))
        ...     fit = process.observe("y", [0, 1, 2, 3], [0.3, 0.5, -0.1, 0.2], sigma=0.1)
        >>> draws = xr.Dataset({"noise": (("chain", "draw"), [[0.4, 0.5]])})
        >>> idata = xr.DataTree.from_dict({"posterior": draws})
        >>> fit.compute_log_likelihood(idata, groups=list("aabb")).log_likelihood["y"].dims
        ('chain', 'draw', 'y_group')
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("idata has no posterior group to add to. Pass the result of pm.sample.")
        if per not in (None, "reading", "unit", "all"):
            raise ValueError(f"per must be 'reading', 'unit' or 'all', not {per!r}.")
        if per is not None and groups is not None:
            raise ValueError("per and groups each say what is left out. Give one of the two.")
        if per is None and groups is None and "log_prior" in idata.children:
            raise ValueError(
                "per is needed, as idata has a log_prior group: az.psense would sum leave-one-out "
                "terms as if they were the likelihood. For az.psense pass per='all'; for az.loo, "
                "per='reading'."
            )
        draws = self._to_reweigh(idata)
        own = [f"{self._name}_entry", f"{self._name}_unit", f"{self._name}_group"]
        density: float | xr.DataArray
        if groups is not None:
            density = by_group(self._name, self._observations, groups, draws, progressbar)
        elif per == "all":
            density = self.log_marginal_likelihood(idata, progressbar=progressbar)
        elif per == "unit":
            density = self._by_unit(draws, progressbar)
        else:
            density = self._leave_one_out(draws, progressbar)["density"]
        group = idata["log_likelihood"].to_dataset() if "log_likelihood" in idata else xr.Dataset()
        group = group.drop_dims(own, errors="ignore")
        group[self._name] = density
        idata["log_likelihood"] = group
        return idata

    def loo_pit(
        self, idata: Idata = None, *, random_seed: Seed = None, progressbar: bool = True
    ) -> xr.DataArray:
        """Compute the leave-one-out probability integral transform of each observation.

        The values are uniform if the model is right, and pile up near 0 and 1 if its predictions
        are too narrow. Over draws, Pareto-smoothed weights take the observation out of the
        parameters' posterior too. `az.loo` reports how far those weights can be trusted.

        Parameters
        ----------
        idata, progressbar
            As for `predict`.
        random_seed
            For counts, whose value is drawn uniformly from the observation's own step of the cdf.

        Returns
        -------
        xarray.DataArray
            P(a replicate ≤ yᵢ | all other y) for each observation that is not missing, along the
            dimension ``{name}_entry``.

        Examples
        --------
        The last observation lies two standard deviations above what the others predict.

        >>> from pmde import D, ODE
        >>> walk = ODE(D, noise=1).condition([0, 1, 2], [0, 0, 2], sigma=0.001)
        >>> walk.loo_pit().values.round(2)
        array([0.5 , 0.08, 0.98])
        """
        draws = self._to_reweigh(idata)
        terms = self._leave_one_out(draws, progressbar, np.random.default_rng(random_seed))
        pit = without_each(terms["pit"], terms["density"]) if draws.coords else terms["pit"]
        return pit.rename(self._name)

    def correct(
        self,
        at: Matrix | None = None,
        idata: Idata = None,
        *,
        paths: int = 32,
        draws: int | None = None,
        random_seed: Seed = None,
        states: bool = False,
        component: str | int | None = None,
        offset: Coefficient | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
        doses: Doses | None = None,
        covariates: Data | None = None,
        average: Data = 0,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Measure the error of a Gaussian approximation, and correct it by importance sampling.

        Each draw of the parameters gets several paths, and each path is weighted by the true
        likelihood divided by its approximation. The draw's weight is the mean of those weights, and
        the draw keeps one of its paths. The draws are then resampled by Pareto-smoothed weights.

        A warning says that the correction has failed if Pareto k exceeds 0.7 (or less, for few
        draws), or if the effective sample size is under a twentieth of the draws. A posterior that
        is already exact is refused.

        Parameters
        ----------
        at, idata
            As for `predict`.
        paths
            The number of paths that are weighted for each draw of the parameters.
        draws
            The number of draws of the parameters, which are picked as in `sample`. By default all
            are used, and a single point is repeated 1,000 times.
        random_seed
            As for `sample`.
        states, component, offset, inputs, unit, doses, covariates, average, progressbar
            As for `predict`.

        Returns
        -------
        xarray.DataTree
            ``posterior`` has the resampled parameters, and ``predictions`` has their ``paths`` at
            `at`. ``importance`` has ``pareto_k`` and ``ess``. For each draw before resampling, it
            also has the ``weight``, and the ``log_ratio``, which estimates the log of the exact
            marginal likelihood over the approximate one.

        Examples
        --------
        For these binary data, the approximate log marginal likelihood errs by less than 0.01.

        >>> import pymc as pm
        >>> from pmde import D, ODE
        >>> binary = lambda f: pm.Bernoulli.dist(logit_p=f)
        >>> fit = ODE(D + 1, noise=1).condition([0, 1, 2], [1, 0, 1], likelihood=binary)
        >>> importance = fit.correct(random_seed=0).importance
        >>> abs(float(importance["log_ratio"].mean())) < 0.01
        True
        """
        _check_at(at)
        request = Request(at, states, component, inputs, unit, None, doses, covariates, average)
        query = ask(self._observations, request._replace(all_rows=True), False, offset)
        if not isinstance(observations := self._observations, NonGaussian | OnPath):
            raise ValueError(
                "With sigma or chol the posterior is exact: there is nothing to correct."
            )
        options = draws, paths, random_seed, progressbar
        return correct(observations, query, self._name, self._to_reweigh(idata), *options)

    def one_step_ahead(self, idata: Idata = None, *, progressbar: bool = True) -> xr.DataArray:
        """Compute the log density of each observation, given the earlier ones and the parameters.

        Within a row, each output is also given the outputs before it. With a proper start, the
        densities sum to the log marginal likelihood.

        This needs a process in time, or a sum of regressions and effects in time that share one
        column of times and one `by`. The units of such a sum share the regressions, so an
        observation is given the earlier observations of all units. At one time, the order is that
        of the table.

        Parameters
        ----------
        idata, progressbar
            As for `predict`.

        Returns
        -------
        xarray.DataArray
            log p(yᵢ | the unit's earlier y, parameters), shaped like `y` for each draw. An entry is
            NaN if it is missing, or if it is used up in making an improper prior proper, as for a
            diffuse state or a `Regression` with no `scale`.

        Examples
        --------
        The first observation of a random walk only fixes its level.

        >>> from pmde import D, ODE
        >>> walk = ODE(D, noise=1).condition([0, 1, 2], [5, 5, 7], sigma=0)
        >>> walk.one_step_ahead().values.round(2)
        array([  nan, -0.92, -2.92])
        """
        z, precision = self._one_step(idata, progressbar)
        return z.copy(data=log_density(z.values, precision.values))

    def innovations(self, idata: Idata = None, *, progressbar: bool = True) -> xr.DataArray:
        """Compute the standardised errors of the one-step-ahead predictions.

        If the model is right, they are independent standard normals.

        Parameters
        ----------
        idata, progressbar
            As for `predict`.

        Returns
        -------
        xarray.DataArray
            Each error divided by its standard deviation, shaped like `y` for each draw. An entry is
            NaN where `one_step_ahead` is.

        Examples
        --------
        >>> from pmde import D, ODE
        >>> walk = ODE(D, noise=2).condition([0, 1, 2], [5, 6, 2], sigma=0)
        >>> walk.innovations().values.round(2)
        array([ nan,  0.5, -2. ])
        """
        return self._one_step(idata, progressbar)[0]

    def backtest(
        self,
        idata: Idata = None,
        *,
        horizon: int = 1,
        origins: Data | None = None,
        integrate: Names = None,
        transform: Transform | None = None,
        quantiles: Data | None = None,
        above: float | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Forecast the observations from past origins, with only the data up to each origin.

        The parameters do not see the later data either. Their draws are reweighted, and where
        the weights fail, the model is fitted again by `approximate`. Inputs, doses, covariates and
        offsets are taken as known in advance. It needs a process in time, or a sum along one time
        axis, in a model that observes nothing else.

        Parameters
        ----------
        idata
            Draws of the posterior given all the data. With a point, or none, all forecasts come
            from refits. What `condition` returns takes a point alone, and holds it fixed.
        horizon
            How many of the fit's times to forecast after each origin.
        origins
            Values of X. The default is the last fifth of its times.
        integrate
            As for `approximate`, in any refit.
        transform, quantiles, above
            As for `predict`, but of the observations. `transform` also applies to ``"observed"``.
            It leaves ``"log_density"`` as it is, which is always the density of `y` as fitted.
        random_seed
            For the refits, and for the draws behind a forecast that is not normal.
        progressbar
            As for `predict`.

        Returns
        -------
        xarray.Dataset
            The ``"mean"`` and ``"sd"`` of each forecast, the value ``"observed"``, and its
            ``"log_density"``. They run over ``origin`` and ``horizon``, and then any ``unit``,
            ``repeat`` (for several rows at one time) and ``output``; a cell with no row is NaN. The
            coordinate ``time`` says what is forecast, and ``refitted`` where `idata` was not used.
            Under a `likelihood` of several predictors, a row has one ``"log_density"``.

        Examples
        --------
        >>> from pmde import D, ODE
        >>> walk = ODE(D, noise=1).condition([0, 1, 2, 3], [0.3, 0.5, -0.1, 0.4], sigma=0)
        >>> scores = walk.backtest(horizon=2, origins=[1])
        >>> scores["mean"].values.round(2), scores["sd"].values.round(2)
        (array([[0.5, 0.5]]), array([[1.  , 1.41]]))
        """
        owner = self._owner
        refitter = None if owner is None else Refitter(owner, self._name, self._stored, integrate)
        statistics = Statistics.read(transform, quantiles, above)
        backtest = Backtest(self._observations, refitter, origins, horizon, statistics, random_seed)
        return backtest.run(self._to_reweigh(idata), progressbar)

    def plot_innovations(
        self, idata: Idata = None, *, ax: Panels | None = None, progressbar: bool = True
    ) -> Panels:
        """Plot the usual residual checks of a time series.

        The posterior means of the `innovations` are drawn against time, as autocorrelations against
        the lag, and against normal quantiles.

        Parameters
        ----------
        idata, progressbar
            As for `predict`.
        ax
            The axes to draw on, three for each output. By default a new figure is made.

        Returns
        -------
        numpy.ndarray
            The axes, with a row of three for each output.

        Examples
        --------
        >>> from pmde import D, ODE
        >>> process = ODE(D + 1, noise=1)
        >>> y = process.simulate(range(50), random_seed=0)[0, 0]
        >>> process.condition(range(50), y, sigma=0).plot_innovations().shape
        (1, 3)
        """
        z = self.innovations(idata, progressbar=progressbar)
        z = z.mean([dim for dim in ("chain", "draw") if dim in z.dims], skipna=False)
        return drawing.draw_innovations(self._model, z, ax)

    def plot(
        self,
        at: Matrix | None = None,
        idata: Idata = None,
        *,
        ax: Panels | None = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Noise = False,
        offset: Coefficient | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
        doses: Doses | None = None,
        covariates: Data | None = None,
        average: Data = 0,
        new_units: NewUnits = False,
        transform: Transform | None = None,
        along: Hashable | None = None,
        positions: Data | None = None,
        geometry: Data | None = None,
        progressbar: bool = True,
    ) -> Panels:
        """Plot the data, with the posterior mean and its uncertainty.

        In time and on a line there is a curve in bands, with a panel for each unit and each output
        or state. Doses are marked along the bottom. Under a `likelihood` the curve is the mean of
        an observation, so that it is on the scale of the data. Other fields get maps of the mean
        and the sd, and a `PDE` gets those at up to six of its steps, or at the times in `at`.

        A sum gets panels for each effect, or for `component`. With `at` it is drawn whole: as
        curves beside the data and the fit, or as maps if the rows of `at` spread over a field.

        Parameters
        ----------
        at, idata
            As for `predict`.
        ax
            The axes to draw on, one for each panel.
        states, component, pred_noise, inputs, doses, covariates, average
            As for `predict`.
        offset
            As for `predict`. With 0, the fitted offset is subtracted from the data.
        unit
            The units to draw. With `at`, each of those listed is drawn at all its times.
        new_units, transform, progressbar
            As for `predict`.
        along
            In a sum, the column to draw the curves against. The default is that of its effects in
            time, or else its one numeric covariate.
        positions
            The places of a graph's nodes, as (nodes, 2) or a dict by label.
        geometry
            The polygons of a graph's nodes, as a GeoSeries that is indexed by their labels.

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray
            The panel, or the panels row by row.

        Examples
        --------
        >>> import numpy as np, pandas as pd
        >>> from pmde import D, ODE
        >>> table = pd.DataFrame({"hour": [0, 1, 2], "level": [0.3, 0.5, -0.1]})
        >>> posterior = ODE(D + 1, noise=1).condition(table.hour, table.level, sigma=0.1)
        >>> axis = posterior.plot(np.linspace(0, 4, 41))
        >>> axis.get_xlabel(), axis.get_ylabel()
        ('hour', 'level')
        """
        _check_at(at)
        request = Request(at, states, component, inputs, unit, None, doses, covariates, average)
        options = Options(
            pred_noise, offset, positions, geometry, ax, progressbar, new_units, transform, along
        )
        return choice.plot(self._name, self._observations, request, self._draws(idata), options)

    def plot_vpc(
        self,
        idata: Idata = None,
        *,
        bins: int | Data | None = None,
        by: Hashable | Data | None = None,
        along: Hashable | None = None,
        new_units: NewUnits = True,
        correction: Literal["ratio", "difference"] | None = None,
        percentiles: Data = (5, 50, 95),
        prob: float = 0.9,
        draws: int = 1000,
        random_seed: Seed = 0,
        ax: Panels | None = None,
        progressbar: bool = True,
    ) -> Panels:
        """Plot a visual predictive check of a population model.

        Lines show percentiles of the data in bins of time. Bands show where the same percentiles
        fall when the study is repeated with `new_units`. A line that often leaves its band shows
        that the population or its errors are modelled wrongly.

        Parameters
        ----------
        idata, progressbar
            As for `predict`.
        bins
            A number of bins with about equally many observations, or their edges. By default each
            time of a regular design is a bin, and otherwise there are up to ten.
        by
            Gives each of its labels a panel. It is a column of the table or of the covariates, one
            label for each row, or a Series that is indexed by unit.
        along
            A column to draw against in place of the time, such as the time since the last dose.
        new_units
            In a sum that has several kinds of unit, the columns whose labels are new.
        correction
            Makes the check prediction-corrected, for subjects whose doses or covariates differ.
            An observation's typical value is its median over the repeated studies. ``"ratio"``
            divides each observation by its typical value, and multiplies it by the median typical
            value in its bin. ``"difference"`` subtracts and adds instead, which suits logs.
        percentiles
            The three percentiles to compare.
        prob
            The probability that each band holds.
        draws
            How many times the study is repeated.
        random_seed
            The seed of the repeated studies. It is fixed by default, so the plot is the same each
            time.
        ax
            The axes to draw on, one for each label of `by` and each output.

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray
            The panel, or the panels row by row.

        Examples
        --------
        >>> import numpy as np, pandas as pd
        >>> from pmde import D, ODE
        >>> table = pd.DataFrame({"day": np.tile([0, 1, 2], 9), "cow": np.arange(27) // 3})
        >>> fit = ODE(D + 1, 1).condition(table.day, np.sin(table.index), 0.1, unit=table.cow)
        >>> fit.plot_vpc(draws=200).get_xlabel()
        'day'
        """
        settings = vpc.Settings(
            bins=bins,
            by=by,
            along=along,
            new_units=new_units,
            correction=correction,
            percentiles=percentiles,
            prob=prob,
            draws=draws,
            seed=random_seed,
            ax=ax,
            show=progressbar,
        )
        return vpc.plot(self._name, self._observations, self._draws(idata), settings)
