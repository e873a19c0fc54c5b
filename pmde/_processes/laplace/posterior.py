"""The methods of a `Posterior` that differ under a likelihood."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from pmde._inputs.messages import warn
from pmde._processes.draws import Draws
from pmde._processes.laplace import cavity, correction
from pmde._processes.laplace.approximation import Laplace
from pmde._processes.laplace.replicates import Replicates
from pmde._processes.posterior import Posterior
from pmde._processes.prediction import Prediction


class LaplacePosterior(Posterior):
    """Mixed in ahead of the posterior of a process or a field, whose fit holds a `Laplace`."""

    _fit: Any

    @property
    def _laplace(self) -> Laplace:
        return self._fit.laplace

    def _evidence(self, draws: Draws, show: bool) -> Iterator[float]:
        return (sites.density for sites, _ in self._laplace.each(draws, show))

    def _add_noise(self, latent: Prediction, pred_noise: Any, fitted: bool) -> Prediction:
        if isinstance(pred_noise, bool | np.bool_) and not pred_noise:
            return latent
        return Replicates(latent, self._laplace, pred_noise, fitted)

    def _leave_one_out(self, draws: Draws, show: bool, rng: Any = None) -> dict[str, np.ndarray]:
        warn(
            f"The leave-one-out terms of {self._name!r} are approximate: given the other readings, "
            "each output is taken to be Gaussian."
        )
        return cavity.leave_one_out(self._laplace, draws, show, rng)

    def _correct(self, query: Prediction, *options: Any) -> xr.DataTree:
        return correction.correct(self._laplace, query, self._name, *options)

    def _shares_scale(self, draws: Draws) -> bool:
        """Whether most readings are likeliest where the output equals them."""
        laplace = self._laplace
        numbers = next(draws.evaluate(laplace.parameters, laplace.units, [0], show=False))
        y = np.nan_to_num(laplace.y)
        f = y + np.array([[0], [-1e-3], [1e-3]]) * (y.std() or 1)
        values = laplace.pointwise("log_density", Draws(None))(*numbers, laplace.y, f)
        return bool(np.mean(values[0] > values[1:].max(axis=0), where=laplace.present) > 0.2)
