"""What a prediction can do, in time or on a field."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pytensor.graph import Variable

from pmde._inputs.frames import Frame
from pmde._inputs.limits import MOST_RESULTS, check_size
from pmde._inputs.types import Dims
from pmde._processes.draws import Draws
from pmde._processes.readings import add_variable, check_new_variable


class Batch(NamedTuple):
    """Joint paths at one parameter draw."""

    values: np.ndarray  # (paths, *shape)
    fitted: Callable[[], np.ndarray]  # the same paths' outputs at the entries of y
    laplace: Any  # under a likelihood, the draw's sites and numbers


def read_noise(frame: Frame, pred_noise: Any, fitted: Any, needed: np.ndarray) -> Any:
    """The sds that `pred_noise` asks for; `fitted` is those of the fit, or None if they differ."""
    if callable(pred_noise):
        raise TypeError("pred_noise is a function, but the errors are Gaussian. Pass their sds.")
    if not isinstance(pred_noise, bool | np.bool_):
        return frame.read_sigma("pred_noise", pred_noise, needed)[0]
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
    def positions(self, dims: Dims) -> np.ndarray:
        """For each entry of a variable with `dims`, its flat position in a draw."""

    @abstractmethod
    def graph(self, name: str, dims: Dims) -> Variable:
        """One joint draw, from new variables of the current model."""

    def variable(self, name: str, dims: Dims) -> Variable:
        """Add one joint draw to the current model, in the order of its coordinates."""
        positions = self.positions(dims)
        dims = check_new_variable(name, dims, positions.shape)
        return add_variable(name, self.graph(name, dims), positions, dims)

    def check_count(self, count: int) -> None:
        """Refuse more paths than memory could hold."""
        remedy = "Ask for fewer with draws=, or at fewer points."
        check_size("draws", count * self.shape[0] * self.shape[1], "values", MOST_RESULTS, remedy)

    def paths(self, draws: Draws, count: int | None, seed: Any, show: bool) -> xr.DataArray:
        """Joint draws, labelled."""
        rng = np.random.default_rng(seed)
        self.check_count(draws.count(count))
        sources, lead = draws.choose(count, rng)
        return self.wrap(self.draw(draws, sources, rng, show), lead)

    def draw(self, draws: Draws, sources: np.ndarray, rng: Any, show: bool) -> np.ndarray:
        """A path for each of `sources`. Those that share their parameters share a solve."""
        order, most = np.argsort(sources, kind="stable"), self.batch_size
        alike = np.split(order, np.flatnonzero(np.diff(sources[order])) + 1)
        groups = [group[i : i + most] for group in alike for i in range(0, len(group), most)]
        index, out = [sources[group[0]] for group in groups], np.empty((len(order), *self.shape))
        batches = self.batches(draws, index, list(map(len, groups)), rng, show)
        for group, batch in zip(groups, batches, strict=True):
            out[group] = batch.values
        return out
