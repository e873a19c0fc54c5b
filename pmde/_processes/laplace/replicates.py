"""Predictions of new readings under a likelihood."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from pmde._inputs.arrays import INTERPRETED
from pmde._inputs.types import Dims
from pmde._processes.draws import Draws, freeze, mix
from pmde._processes.laplace.approximation import Laplace
from pmde._processes.laplace.family import Family
from pmde._processes.laplace.screening import fits, varies_by_row
from pmde._processes.prediction import Batch, Prediction
from pmde._processes.readings import add_variable, check_new_variable

ROUNDS, PATHS = 10, 400  # the moments of readings come from this many rounds of this many draws


class Replicates(Prediction):
    """The outputs that `latent` asks for, passed through a likelihood.

    `pred_noise` is True for the fitted likelihood, or another. `fitted` says that the rows are
    those of y.
    """

    def __init__(self, latent: Prediction, laplace: Laplace, pred_noise: Any, fitted: bool) -> None:
        self._latent, self._units, family = latent, laplace.units, laplace.family
        self._family, self._axes = family, family.shape
        self._parameters = laplace.parameters[len(laplace.parameters) - len(family.parameters) :]
        if callable(pred_noise):
            self._axes = latent.wrap(np.zeros(latent.shape), {}).shape
            self._family = Family(pred_noise, np.zeros(self._axes))
            self._parameters = [freeze(x) for x in self._family.parameters]
            if not fits(self._family, self._axes):
                raise ValueError(
                    f"pred_noise does not give one value for each of the outputs, of shape "
                    f"{self._axes}. Give it parameters that broadcast against them."
                )
        elif not isinstance(pred_noise, bool | np.bool_):
            raise TypeError(
                "pred_noise holds numbers, but the fit has a likelihood. Pass True, or a function "
                "like likelihood for the new rows."
            )
        elif not fitted:
            if varies_by_row(family):
                raise ValueError(
                    "pred_noise=True cannot tell the readings at new rows, as likelihood differs "
                    "by row. Pass a function like it for those rows as pred_noise."
                )
            self._axes = (-1, *[1] * (family.row_axes - 1), *family.shape[family.row_axes :])

    @property
    def shape(self) -> tuple[int, int]:
        return self._latent.shape

    @property
    def batch_size(self) -> int:
        return self._latent.batch_size

    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        return self._latent.codes()

    def wrap(self, array: np.ndarray, lead: dict[str, Any]) -> xr.DataArray:
        return self._latent.wrap(array, lead)

    def moments(self, draws: Draws, show: bool) -> xr.Dataset:
        rounds = (self.paths(draws, PATHS, seed, show).values[0] for seed in range(ROUNDS))
        mixed = mix((x.mean(axis=0), x.var(axis=0)) for x in rounds)
        return xr.Dataset({name: self.wrap(x, {}) for name, x in mixed.items()})

    def batches(
        self, draws: Draws, index: Any, counts: Sequence[int], rng: Any, show: bool
    ) -> Iterator[Batch]:
        f, inputs = pt.dmatrix(), [x.type() for x in self._parameters]
        draw = pm.compile(
            [f, *inputs],
            self._family.draw(f.reshape(self._axes), inputs).reshape(self.shape),
            random_seed=int(rng.integers(2**32)),
            mode=INTERPRETED,
            on_unused_input="ignore",
        )
        batches = self._latent.batches(draws, index, counts, rng, show)
        parameters = draws.evaluate(self._parameters, self._units, index, show=False)
        for batch, numbers in zip(batches, parameters, strict=True):
            yield batch._replace(values=np.array([draw(x, *numbers) for x in batch.values]))

    def positions(self, dims: Dims) -> np.ndarray:
        return self._latent.positions(dims)

    def graph(self, name: str, dims: Dims) -> Variable:
        check_new_variable(latent := f"{name}_latent", None, ())
        f = self._latent.graph(latent, dims)
        add_variable(latent, f, self.positions(dims), dims)
        return self._family.draw(f.reshape(self._axes), self._parameters)
