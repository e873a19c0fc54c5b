"""A process conditioned on readings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.coordinates import plain_labels
from pmde._inputs.messages import warn
from pmde._inputs.types import Data, Dims, Idata, Likelihood, Seed, Tensor
from pmde._inputs.units import Units
from pmde._processes.draws import Draws
from pmde._processes.prediction import Prediction

FEWEST_WEIGHTS = 25  # from which Pareto smoothing can fit a tail
NO_UNITS = "per='unit' needs a fit with unit=. Use per='reading' or per='all'."


def _smoothed(density: xr.DataArray) -> xr.DataArray:
    """Pareto-smoothed weights that take each entry out; equal if its density is one number."""
    lead, (dim,) = ["chain", "draw"], density.dims[2:]
    varies, weights = (density.max(lead) - density.min(lead)).values > 1e-9, xr.ones_like(density)
    if varies.any():
        logs = density.isel({dim: varies}).azstats.psislw(dim=lead)[0]
        weights.values[..., varies] = np.exp(logs.transpose(*density.dims).values)
    return weights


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

    def __init__(self, name: str, offset: Tensor) -> None:
        self._name = name
        self._has_offset = is_symbolic(offset) or bool(np.nan_to_num(offset).any())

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

    def _by_unit(self, draws: Draws, show: bool) -> tuple[np.ndarray, pd.Index]:
        """The log density of each unit's readings, as (draws, units), and the units' labels."""
        raise ValueError(NO_UNITS)

    def _ask(
        self,
        at: Data | None,
        states: bool,
        component: str | int | None,
        pred_noise: Data | Likelihood,
        offset: Data | None,
        inputs: Data | None,
        unit: Data | None,
        dims: Dims = None,
    ) -> Prediction:
        """`_query`, for a user who may have forgotten the offset."""
        options = pred_noise, 0 if offset is None else offset, inputs, unit, dims
        query = self._query(at, states, component, *options)
        if offset is None and self._has_offset and not states and component is None:
            warn(
                f"{self._name!r} was fitted with an offset, and this result leaves it out. Pass "
                "offset= with its value at these rows, or offset=0 for the process alone."
            )
        return query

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
    def plot(self, at: Data | None = None, idata: Idata = None, *, ax: Any = None) -> Any:
        """Plot the data, the mean and its uncertainty, and return the axes."""

    def log_marginal_likelihood(self, idata: Idata = None, *, progressbar: bool = True) -> Any:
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
        at: Data | None = None,
        idata: Idata = None,
        *,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Data | Likelihood = False,
        offset: Data | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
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
            Added to the result. The fitted offset is left out, with a warning unless this is given;
            the process's `mean` is included.
        inputs
            One row for each row of `at`. Only rows after the unit's last fitted time are read.
        unit
            One label for each row of `at`, or one for all. Without `at`, the units to give.

        Returns
        -------
        xarray.Dataset
            Over ``time``, or with units over ``row``; then ``output`` or ``state``. For a field,
            over ``point``, ``node`` or the grid's axes.
        """
        query = self._ask(at, states, component, pred_noise, offset, inputs, unit)
        return query.moments(Draws(idata), progressbar)

    def sample(
        self,
        at: Data | None = None,
        idata: Idata = None,
        *,
        draws: int | None = None,
        random_seed: Seed = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Data | Likelihood = False,
        offset: Data | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Joint paths, leading with chain and draw.

        There is one path for each posterior draw, or `draws` in all as one chain, whose parameters
        are picked at random and as evenly as possible. The other arguments are those of `predict`.
        """
        query = self._ask(at, states, component, pred_noise, offset, inputs, unit)
        return query.paths(Draws(idata), draws, random_seed, progressbar).rename(self._name)

    def conditional(
        self,
        name: str,
        at: Any,
        *,
        dims: Dims = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Data | Likelihood = False,
        offset: Data | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
    ) -> Any:
        """Add a joint path to the current model, for `pm.sample_posterior_predictive`.

        It is a function of the parameters and of the new standard normals ``{name}_normals``, and
        has no gradient. The other arguments are those of `predict`.
        """
        query = self._ask(at, states, component, pred_noise, offset, inputs, unit, dims)
        return query.variable(name, dims)

    def compute_log_likelihood(
        self, idata: xr.DataTree, per: str | None = None, *, progressbar: bool = True
    ) -> xr.DataTree:
        """Store log densities as ``idata["log_likelihood"][name]``, and return `idata`.

        Other variables are kept.

        Parameters
        ----------
        per
            ``"reading"``, the default, is for `az.loo` and `az.compare`: log p(yᵢ | all other y,
            parameters) for each entry that is present, along the dimension ``{name}_entry``. These
            are exact for Gaussian errors; under a `likelihood` a warning says that they are not.
            ``"unit"`` gives each unit's joint density along ``{name}_unit``, for leaving one unit
            out. ``"all"`` gives the joint density, which is what `az.psense` needs.
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("idata has no posterior group to add to. Pass the result of pm.sample.")
        if per not in (None, "reading", "unit", "all"):
            raise ValueError(f"per must be 'reading', 'unit' or 'all', not {per!r}.")
        if per is None and "log_prior" in idata.children:
            warn(
                "idata has a log_prior group, as for az.psense, which would sum these "
                "leave-one-out terms as if they were the likelihood. For az.psense pass "
                "per='all'; for az.loo, per='reading'."
            )
        draws, own = Draws(idata), [f"{self._name}_entry", f"{self._name}_unit"]
        if per == "all":
            density = self.log_marginal_likelihood(idata, progressbar=progressbar)
        elif per == "unit":
            values, labels = self._by_unit(draws, progressbar)
            coords = {**draws.coords, own[1]: plain_labels(labels)}
            density = xr.DataArray(values.reshape(*draws.shape, -1), coords, list(coords))
        else:
            density = self._by_entry(self._leave_one_out(draws, progressbar)["density"], draws)
        group = idata["log_likelihood"].to_dataset() if "log_likelihood" in idata else xr.Dataset()
        group = group.drop_dims(own, errors="ignore")
        group[self._name] = density
        idata["log_likelihood"] = group
        return idata

    def loo_pit(
        self, idata: Idata = None, *, random_seed: Seed = None, progressbar: bool = True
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
            weights = xr.ufuncs.exp(density.min(["chain", "draw"]) - density)
            if draws.size >= FEWEST_WEIGHTS:
                weights = _smoothed(density)
            pit = pit.weighted(weights).mean(["chain", "draw"])
        return pit.rename(self._name)

    def correct(
        self,
        at: Data | None = None,
        idata: Idata = None,
        *,
        paths: int = 32,
        draws: int | None = None,
        random_seed: Seed = None,
        states: bool = False,
        component: str | int | None = None,
        offset: Data | None = None,
        inputs: Data | None = None,
        unit: Data | None = None,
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
        query = self._ask(at, states, component, False, offset, inputs, unit)
        return self._correct(query, Draws(idata), draws, paths, random_seed, progressbar)
