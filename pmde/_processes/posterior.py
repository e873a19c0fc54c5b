"""A process conditioned on readings."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from pmde._processes import checks, plots
from pmde._processes.clock import read_times
from pmde._processes.draws import Draws
from pmde._processes.fit import Fit
from pmde._processes.query import Query


class Posterior:
    """A process given its readings: what `observe` and `condition` return.

    It keeps the data that it was built with. Each method takes the parameters as `idata`: the
    result of `pm.sample`, whose draws it runs over, or a point such as that of `pm.find_MAP`.
    Without `idata`, every coefficient must be a plain number. Time and memory are linear in the
    number of rows, and work that lasts over a second shows a progress bar unless
    ``progressbar=False``.

    Examples
    --------
    >>> from pmde import D, ODE
    >>> posterior = ODE(D + 1, noise=1).condition([0, 1, 2], [0.3, 0.5, -0.1], sigma=0.1)
    >>> posterior.predict([0.5, 3])["mean"].values.round(2)
    array([ 0.35, -0.03])
    """

    def __init__(self, name: str, fit: Fit) -> None:
        self._name, self._fit = name, fit

    def __repr__(self) -> str:
        rows, outputs = self._fit.readings.y.shape
        return f"<Posterior {self._name!r}: {rows} rows × {outputs} outputs>"

    def log_marginal_likelihood(self, idata: Any = None, *, progressbar: bool = True) -> Any:
        """The log density of `y`, with the process integrated out and every constant included.

        Returns a float, or for draws a DataArray over chain and draw.
        """
        fit, draws, layout = self._fit, Draws(idata), self._fit.problem.layout()
        values = [fit.solve(layout, case)[0][1] for case in fit.cases(draws, show=progressbar)]
        if not draws.coords:
            return float(values[0])
        return xr.DataArray(np.reshape(values, draws.shape), draws.coords, name=self._name)

    def predict(
        self,
        at: Any = None,
        idata: Any = None,
        *,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Any = False,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """The ``"mean"`` and ``"sd"`` of the output, mixed over the draws.

        Parameters
        ----------
        at
            Times in any order, between, before or after the data. The default is X.
        states
            Give the states, such as f and f′, in place of the output.
        component
            One term of a sum, by name or position.
        pred_noise
            Add the measurement errors. If `sigma` differs by row, give the standard deviations
            at the new rows here.
        offset
            Added to the result. The fitted offset is left out; the process's `mean` is included.
        inputs
            One row for each row of `at`. Only rows after the unit's last fitted time are read.
        unit
            One label for each row of `at`, or one for all. Without `at`, that unit's rows.

        Returns
        -------
        xarray.Dataset
            Over ``time``, or with units over ``row``; then ``output`` or ``state``.
        """
        query = Query.read(self._fit, at, states, component, pred_noise, offset, inputs, unit)
        return query.moments(Draws(idata), progressbar)

    def sample(
        self,
        at: Any = None,
        idata: Any = None,
        *,
        draws: int | None = None,
        random_seed: Any = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Any = False,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Exact joint paths, leading with chain and draw.

        There is one path for each posterior draw, or `draws` in all as one chain, whose parameters
        are picked at random and as evenly as possible. The other arguments are those of `predict`.
        """
        query = Query.read(self._fit, at, states, component, pred_noise, offset, inputs, unit)
        return query.paths(Draws(idata), draws, random_seed, progressbar).rename(self._name)

    def conditional(
        self,
        name: str,
        at: Any,
        *,
        dims: Any = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Any = False,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
    ) -> Any:
        """Add a joint path to the current model, for `pm.sample_posterior_predictive`.

        It is a function of the parameters and of the new standard normals ``{name}_normals``, and
        has no gradient. The other arguments are those of `predict`.
        """
        query = Query.read(self._fit, at, states, component, pred_noise, offset, inputs, unit)
        readings = self._fit.readings
        y, sigma = query.fit.padded(readings.y - readings.offset, readings.sigma)
        return query.variable(name, dims, self._fit.problem.system, y, sigma)

    def compute_log_likelihood(self, idata: Any, *, progressbar: bool = True) -> Any:
        """Store exact leave-one-out log densities for `az.loo` and `az.compare`; return `idata`.

        ``idata["log_likelihood"][name]`` becomes log p(yᵢ | all other y, parameters), for each
        entry that is present, along the dimension ``{name}_entry``. Other variables are kept.
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("idata has no posterior group to add to. Pass the result of pm.sample.")
        terms = checks.leave_one_out(self._fit, Draws(idata), self._name, progressbar)
        group = idata["log_likelihood"].to_dataset() if "log_likelihood" in idata else xr.Dataset()
        group = group.drop_dims(f"{self._name}_entry", errors="ignore")
        group[self._name] = checks.log_density(terms.z, terms.precision)
        idata["log_likelihood"] = group
        return idata

    def loo_pit(self, idata: Any = None, *, progressbar: bool = True) -> xr.DataArray:
        """P(a replicate ≤ yᵢ | all other y) for each entry present: uniform if the model is right.

        Over draws, Pareto-smoothed weights take yᵢ out of the parameters' posterior too. `az.loo`
        reports how far those weights can be trusted.
        """
        draws = Draws(idata)
        terms = checks.leave_one_out(self._fit, draws, self._name, progressbar)
        pit = terms.z.copy(data=special.ndtr(terms.z.values))
        if draws.coords:
            density = checks.log_density(terms.z, terms.precision)
            weights = np.exp(density.azstats.psislw(dim=["chain", "draw"])[0])
            pit = pit.weighted(weights).mean(["chain", "draw"])
        return pit.rename(self._name)

    def one_step_ahead(self, idata: Any = None, *, progressbar: bool = True) -> xr.DataArray:
        """log p(yᵢ | the unit's earlier y, parameters), shaped like `y` for each draw.

        Within a row, each output is also given those before it. An entry is NaN if it is missing
        or goes to pin a diffuse state. With a proper start, they sum to the marginal likelihood.
        """
        draws = Draws(idata)
        return self._like_y(
            checks.log_density(*checks.one_step(self._fit, draws, progressbar)), draws
        )

    def innovations(self, idata: Any = None, *, progressbar: bool = True) -> xr.DataArray:
        """The errors of the `one_step_ahead` predictions, in their standard deviations.

        They are independent standard normals if the model is right.
        """
        draws = Draws(idata)
        return self._like_y(checks.one_step(self._fit, draws, progressbar)[0], draws)

    def plot_innovations(
        self, idata: Any = None, *, ax: Any = None, progressbar: bool = True
    ) -> Any:
        """Plot the posterior mean `innovations` against time, lag and normal quantiles.

        Returns the axes, three for each output; `ax` may supply them.
        """
        z, rows = self.innovations(idata, progressbar=progressbar), self._fit.problem.rows
        z = z.mean([dim for dim in ("chain", "draw") if dim in z.dims], skipna=False)
        return plots.plot_innovations(z, rows.order(), rows.codes, rows.clock.time_unit, ax)

    def plot(
        self,
        at: Any = None,
        idata: Any = None,
        *,
        ax: Any = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Any = False,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        progressbar: bool = True,
    ) -> Any:
        """Plot the mean, bands of one and two standard deviations, and the data.

        There is a panel for each unit and each output or state. With `at` but no `unit`, every
        unit is drawn at those times. Without `offset`, the data are drawn less their fitted
        offset. Returns the axes, which `ax` may supply; the rest is as for `predict`.
        """
        fit, draws, rows = self._fit, Draws(idata), self._fit.problem.rows
        if at is not None and unit is None and rows.units.labels is not None:
            labels, at = rows.units.labels[rows.units.used], read_times("at", at)
            again = np.tile(np.arange(len(at)), len(labels))
            at, unit = at[again], labels.repeat(len(at))
            if np.ndim(inputs):
                inputs = (
                    inputs.iloc[again] if hasattr(inputs, "iloc") else np.asarray(inputs)[again]
                )
        query = Query.read(fit, at, states, component, pred_noise, offset, inputs, unit)
        prediction, data = query.moments(draws, progressbar), None
        if not states and (component is None or len(fit.problem.names) == 1):
            y = fit.readings.y
            if isinstance(query.offset, np.ndarray) and not query.offset.any():
                offsets = draws.evaluate([fit.readings.offset], rows.units, show=False)
                y = y - sum(offset for (offset,) in offsets) / draws.size
            data = self._like_y(y, Draws(None))
        label = self._name
        if component is not None:
            label = fit.problem.names[query.blocks[0]] or f"{label}, component {component}"
        return plots.plot_fit(prediction, data, label, rows.clock.time_unit, ax)

    def _like_y(self, array: np.ndarray, draws: Draws) -> xr.DataArray:
        return Query.read(self._fit, None).wrap(array, draws.coords).rename(self._name)
