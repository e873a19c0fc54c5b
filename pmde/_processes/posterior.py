"""A process conditioned on readings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from pmde._processes import checks
from pmde._processes.draws import Draws


class Posterior(ABC):
    """A process given its readings: what `observe` and `condition` return.

    It keeps the data that it was built with. Each method takes the parameters as `idata`: the
    result of `pm.sample`, whose draws it runs over, or a point such as that of `pm.find_MAP`.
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
    def _query(self, at: Any, *options: Any) -> Any:
        """Read `predict`'s arguments, into an object with `moments`, `paths` and `variable`."""

    @abstractmethod
    def _leave_one_out(self, draws: Draws, show: bool) -> xr.Dataset:
        """The result of `pmde._processes.checks.label_entries`."""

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
        """Exact joint paths, leading with chain and draw.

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
        """Store exact leave-one-out log densities for `az.loo` and `az.compare`; return `idata`.

        ``idata["log_likelihood"][name]`` becomes log p(yᵢ | all other y, parameters), for each
        entry that is present, along the dimension ``{name}_entry``. Other variables are kept.
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("idata has no posterior group to add to. Pass the result of pm.sample.")
        terms = self._leave_one_out(Draws(idata), progressbar)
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
        terms = self._leave_one_out(draws, progressbar)
        pit = terms.z.copy(data=special.ndtr(terms.z.values))
        if draws.coords:
            density = checks.log_density(terms.z, terms.precision)
            weights = np.exp(density.azstats.psislw(dim=["chain", "draw"])[0])
            pit = pit.weighted(weights).mean(["chain", "draw"])
        return pit.rename(self._name)
