"""A process conditioned on readings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.units import Units
from pmde._processes.draws import Draws
from pmde._processes.prediction import Prediction


class Posterior(ABC):
    """A process given its readings: what `observe` and `condition` return.

    It keeps the data that it was built with. Each method takes the parameters as `idata`: the
    result of `pm.sample`, whose draws it runs over, or a point such as that of `pm.find_MAP`.
    Under a `likelihood`, results are those of Laplace's approximation; see `correct`.
    Without `idata`, every coefficient must be a plain number. Work that lasts over a second shows
    a progress bar unless ``progressbar=False``.

    Examples
    --------
    >>> from pmde import D, ODE
    >>> posterior = ODE(D + 1, noise=1).condition([0, 1, 2], [0.3, 0.5, -0.1], sigma=0.1)
    >>> posterior.predict([0.5, 3])["mean"].values.round(2)
    array([ 0.35, -0.03])
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<Posterior {self._name!r}>"

    @abstractmethod
    def _evidence(self, draws: Draws, show: bool) -> Iterator[float]:
        """The log density of `y` at each draw."""

    @abstractmethod
    def _query(self, at: Any, *options: Any) -> Prediction:
        """Read `predict`'s arguments."""

    @abstractmethod
    def _leave_one_out(self, draws: Draws, show: bool, rng: Any = None) -> dict[str, np.ndarray]:
        """Each entry's log `density`, and with `rng` its `pit`, as (draws, entries present)."""

    @abstractmethod
    def _entries(self) -> dict[str, np.ndarray]:
        """Where in `y` each entry present is."""

    def _correct(self, query: Prediction, *options: Any) -> xr.DataTree:
        raise ValueError("With sigma or chol the posterior is exact: there is nothing to correct.")

    def _shares_scale(self, draws: Draws) -> bool:
        """Whether the readings can be drawn beside the output."""
        return True

    def _data(
        self, y: np.ndarray, fitted: Any, asked: Any, pred_noise: Any, draws: Draws, units: Units
    ) -> np.ndarray | None:
        """The readings to plot: less their `fitted` offset, unless the plot `asked` for one."""
        if not self._shares_scale(draws):
            return None if pred_noise is False else y
        if is_symbolic(asked) or np.any(asked):
            return y
        return y - sum(x for (x,) in draws.evaluate([fitted], units, show=False)) / draws.size

    def _by_entry(self, values: np.ndarray, draws: Draws) -> xr.DataArray:
        dim = f"{self._name}_entry"
        labels = {f"{self._name}_{key}": (dim, x) for key, x in self._entries().items()}
        coords = {**draws.coords, dim: np.arange(values.shape[1]), **labels}
        values = values.reshape(*draws.shape, -1)
        return xr.DataArray(values, coords, [*draws.coords, dim], self._name)

    @abstractmethod
    def plot(self, at: Any = None, idata: Any = None, *, ax: Any = None) -> Any:
        """Plot the data, the mean and its uncertainty, and return the axes."""

    def log_marginal_likelihood(self, idata: Any = None, *, progressbar: bool = True) -> Any:
        """The log density of `y`, with the process integrated out and every constant included.

        Returns a float, or for draws a DataArray over chain and draw.
        """
        draws = Draws(idata)
        values = list(self._evidence(draws, progressbar))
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
            Times in any order, between, before or after the data, or a field's points. The default
            is X, or a field's whole domain.
        states
            Give the states, such as f and f′, in place of the output.
        component
            One term of a sum, by name or position.
        pred_noise
            Add the measurement errors. If `sigma` differs by row, give the standard deviations
            at the new rows here. Under a `likelihood` this gives readings, whose moments come from
            4,000 draws; if it differs by row, give a function like it for the new rows.
        offset
            Added to the result. The fitted offset is left out; the process's `mean` is included.
        inputs
            One row for each row of `at`. Only rows after the unit's last fitted time are read.
        unit
            One label for each row of `at`, or one for all. Without `at`, that unit's rows.

        Returns
        -------
        xarray.Dataset
            Over ``time``, or with units over ``row``; then ``output`` or ``state``. For a field,
            over ``point``, ``node`` or the grid's axes.
        """
        query = self._query(at, states, component, pred_noise, offset, inputs, unit)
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
        """Joint paths, leading with chain and draw.

        There is one path for each posterior draw, or `draws` in all as one chain, whose parameters
        are picked at random and as evenly as possible. The other arguments are those of `predict`.
        """
        query = self._query(at, states, component, pred_noise, offset, inputs, unit)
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
        query = self._query(at, states, component, pred_noise, offset, inputs, unit)
        return query.variable(name, dims)

    def compute_log_likelihood(self, idata: Any, *, progressbar: bool = True) -> Any:
        """Store leave-one-out log densities for `az.loo` and `az.compare`; return `idata`.

        ``idata["log_likelihood"][name]`` becomes log p(yᵢ | all other y, parameters), for each
        entry that is present, along the dimension ``{name}_entry``. Other variables are kept. The
        terms are exact for Gaussian errors. Under a `likelihood` they are approximate, and a
        warning says so.
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("idata has no posterior group to add to. Pass the result of pm.sample.")
        draws = Draws(idata)
        density = self._by_entry(self._leave_one_out(draws, progressbar)["density"], draws)
        group = idata["log_likelihood"].to_dataset() if "log_likelihood" in idata else xr.Dataset()
        group = group.drop_dims(f"{self._name}_entry", errors="ignore")
        group[self._name] = density
        idata["log_likelihood"] = group
        return idata

    def loo_pit(
        self, idata: Any = None, *, random_seed: Any = None, progressbar: bool = True
    ) -> xr.DataArray:
        """P(a replicate ≤ yᵢ | all other y) for each entry present: uniform if the model is right.

        Over draws, Pareto-smoothed weights take yᵢ out of the parameters' posterior too. `az.loo`
        reports how far those weights can be trusted. For counts, the value is drawn uniformly from
        the reading's own step of the cdf.
        """
        draws = Draws(idata)
        terms = self._leave_one_out(draws, progressbar, np.random.default_rng(random_seed))
        pit = self._by_entry(terms["pit"], draws)
        if draws.coords:
            density = self._by_entry(terms["density"], draws)
            weights = np.exp(density.azstats.psislw(dim=["chain", "draw"])[0])
            pit = pit.weighted(weights).mean(["chain", "draw"])
        return pit.rename(self._name)

    def correct(
        self,
        at: Any = None,
        idata: Any = None,
        *,
        paths: int = 32,
        draws: int | None = None,
        random_seed: Any = None,
        states: bool = False,
        component: str | int | None = None,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Move parameters and paths from Laplace's approximation toward the exact posterior.

        Each parameter draw gets `paths` paths, each weighed by the true likelihood over its
        approximation. The draw's weight is their mean, and it keeps one of them. The draws are then
        resampled by Pareto-smoothed weights. If Pareto k exceeds 0.7, or less for few draws, or the
        weights are worth under a twentieth of the draws, the correction has failed and warns.

        `draws` picks that many parameter draws, as in `sample`; a single point is repeated 1,000
        times. The other arguments are those of `predict`.

        Returns
        -------
        xarray.DataTree
            ``posterior`` has the resampled parameters, and ``predictions`` their ``paths`` at `at`.
            ``importance`` has ``pareto_k``, ``ess``, and for each draw before resampling its
            ``weight`` and its ``log_ratio``, which estimates the exact evidence over Laplace's.
        """
        query = self._query(at, states, component, False, offset, inputs, unit)
        return self._correct(query, Draws(idata), draws, paths, random_seed, progressbar)
