"""What a prediction can do, in time or on a field."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmde._processes.draws import Draws
from pmde._processes.readings import read_sigma


class Batch(NamedTuple):
    """Joint paths at one parameter draw."""

    values: np.ndarray  # (paths, *shape)
    fitted: Callable[[], np.ndarray]  # the same paths' outputs at the entries of y
    laplace: Any  # under a likelihood, the draw's sites and numbers


def read_noise(pred_noise: Any, fitted: Any, needed: np.ndarray) -> Any:
    """The sds that `pred_noise` asks for; `fitted` is those of the fit, or None if they differ."""
    if callable(pred_noise):
        raise TypeError("pred_noise is a function, but the errors are Gaussian. Pass their sds.")
    if not isinstance(pred_noise, bool | np.bool_):
        return read_sigma("pred_noise", pred_noise, needed)[0]
    if pred_noise and fitted is None:
        raise ValueError(
            "pred_noise=True cannot tell the errors at new rows, as sigma differs by row. Pass "
            "their standard deviations as pred_noise."
        )
    return fitted if pred_noise else np.zeros((1, 1))


class Prediction(ABC):
    """A fit, and what is asked of it."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The rows asked for, and the values in each."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The most paths to draw in one pass."""

    @abstractmethod
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The unit of each entry of y, and of each row asked for."""

    @abstractmethod
    def wrap(self, array: np.ndarray, lead: dict[str, Any]) -> xr.DataArray:
        """Label an array that holds `shape` for each entry of `lead`."""

    @abstractmethod
    def moments(self, draws: Draws, show: bool) -> xr.Dataset:
        """The mean and standard deviation of the mixture over the draws."""

    @abstractmethod
    def batches(
        self, draws: Draws, index: Any, counts: Sequence[int], rng: Any, show: bool
    ) -> Iterator[Batch]:
        """For each draw in `index`, as many paths as `counts` says."""

    @abstractmethod
    def variable(self, name: str, dims: Any) -> Any:
        """Add one joint draw to the current model."""

    def paths(self, draws: Draws, count: int | None, seed: Any, show: bool) -> xr.DataArray:
        """Joint draws. Those that share their parameters share a pass of the solver."""
        rng = np.random.default_rng(seed)
        sources, lead = draws.choose(count, rng)
        order, most = np.argsort(sources, kind="stable"), self.batch_size
        alike = np.split(order, np.flatnonzero(np.diff(sources[order])) + 1)
        groups = [group[i : i + most] for group in alike for i in range(0, len(group), most)]
        index, out = [sources[group[0]] for group in groups], np.empty((len(order), *self.shape))
        batches = self.batches(draws, index, list(map(len, groups)), rng, show)
        for group, batch in zip(groups, batches, strict=True):
            out[group] = batch.values
        return self.wrap(out, lead)
