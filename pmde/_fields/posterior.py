"""A field conditioned on readings."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable
from scipy import sparse

from pmde._fields import plots
from pmde._fields.design import Design
from pmde._fields.fit import FieldFit
from pmde._fields.sparse_engine import spread
from pmde._inputs.arrays import is_symbolic, list_rows
from pmde._inputs.axes import RowAxis
from pmde._inputs.frames import Frame
from pmde._inputs.types import Dims
from pmde._inputs.units import Units
from pmde._ops.arrays import apply
from pmde._processes.checks import normal_terms
from pmde._processes.draws import Draws, mix
from pmde._processes.laplace.posterior import LaplacePosterior
from pmde._processes.posterior import Posterior
from pmde._processes.prediction import Batch, Prediction, read_noise
from pmde._processes.problem import pick_component


def refuse_time_arguments(**arguments: Any) -> None:
    """Refuse what only a process in time has."""
    if given := [name for name, x in arguments.items() if x is not None and x is not False]:
        raise ValueError(
            f"{given[0]} belongs to processes in time, and this is a Field. Leave it out; for "
            "independent replicates, call observe once for each."
        )


class _Query(Prediction):
    """What a prediction asks for."""

    def __init__(
        self, fit: FieldFit, at: Any, component: Any, pred_noise: Any, offset: Any, dims: Dims
    ) -> None:
        self.fit, self.design = fit, Design.read("at", at, fit.terms[0].domain)
        chosen = pick_component(tuple(term.name for term in fit.terms), component)
        self.terms = tuple(fit.terms[i] for i in chosen)
        self.T = spread(self.design.matrix, len(fit.terms), chosen)
        needed, sigma = np.ones(self.shape, bool), None if fit.sigma_by_row else fit.frozen[0][None]
        frame, like = Frame(RowAxis(len(self.design))), self.design.declared(dims)
        offset = frame.read("offset", self.design.by_row("offset", offset, like), needed)[0]
        if not (callable(pred_noise) or isinstance(pred_noise, bool | np.bool_)):
            pred_noise = self.design.by_row("pred_noise", pred_noise, like)
        noise = read_noise(frame, pred_noise, sigma, needed)
        self.extras = offset[:, 0], noise[:, 0]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.design), 1

    @property
    def batch_size(self) -> int:
        return max(1, 2**23 // self.T.shape[1])

    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(len(self.fit.y), int), np.zeros(len(self.design), int)

    def wrap(self, array: np.ndarray, lead: dict[str, Any]) -> xr.DataArray:
        return self.design.wrap(array, lead)

    def moments(self, draws: Draws, show: bool) -> xr.Dataset:
        evaluate = self.fit.engine.moments(self.T)

        def each() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for arguments, (offset, noise), _ in self.fit.cases(draws, self.extras, show=show):
                mean, variance = evaluate(*arguments)
                yield (
                    mean + self.design.level(self.terms, arguments[0]) + offset,
                    variance + noise**2,
                )

        return xr.Dataset({name: self.design.wrap(x, {}) for name, x in mix(each()).items()})

    def batches(
        self, draws: Draws, index: Any, counts: Sequence[int], rng: Any, show: bool
    ) -> Iterator[Batch]:
        fit = self.fit
        A = spread(fit.design.matrix, len(fit.terms))
        cases = fit.cases(draws, self.extras, index=index, show=show)
        for (arguments, (offset, noise), laplace), count in zip(cases, counts, strict=True):
            x = fit.engine.draw(*arguments, normals=lambda *n: rng.standard_normal(n), count=count)
            values = x @ self.T.T + self.design.level(self.terms, arguments[0]) + offset
            if noise.any():
                values += noise * rng.standard_normal(values.shape)
            yield Batch(values[..., None], partial(A.T.__rmatmul__, x), laplace)

    def positions(self, dims: Dims) -> np.ndarray:
        return self.design.layout(dims)

    def graph(self, name: str, dims: Dims) -> Variable:
        (offset, noise), engine = self.extras, self.fit.sparse
        errors = len(self.design) * bool(is_symbolic(noise) or noise.any())
        z = pm.Normal(f"{name}_normals", shape=engine.normals + errors)
        arguments = self.fit.frozen_arguments()
        x = engine.draw(*arguments, normals=lambda *_: z[None, : engine.normals], count=1)[0]
        draw = apply(self.T, x) + self.design.level(self.terms, arguments[0]) + offset
        return draw + noise * z[-errors:] if errors else draw


class FieldPosterior(Posterior):
    """A `Posterior` on a grid or a graph. Each draw costs one factorisation."""

    def __init__(self, name: str, fit: FieldFit) -> None:
        super().__init__(name, fit.frozen[1])
        self._fit = fit

    def _evidence(self, draws: Draws, show: bool) -> Iterator[float]:
        return (self._fit.engine.density(*case) for case, *_ in self._fit.cases(draws, show=show))

    def _query(self, at: Any, *options: Any) -> Prediction:
        states, component, pred_noise, offset, inputs, unit, dims = options
        refuse_time_arguments(states=states, inputs=inputs, unit=unit)
        return _Query(self._fit, at, component, pred_noise, offset, dims)

    def _leave_one_out(self, draws: Draws, show: bool, rng: Any = None) -> dict[str, np.ndarray]:
        fit = self._fit
        results = [fit.engine.leave_one_out(*case) for case, *_ in fit.cases(draws, show=show)]
        score, precision = np.transpose(results, (1, 0, 2))
        if (alone := np.isin(range(len(fit.y)), fit.seen[(precision <= 0).any(axis=0)])).any():
            raise ValueError(
                f"y in {list_rows(alone)} has no leave-one-out density: it alone pins a flat "
                "direction, or its sigma is tiny but not 0. Pass null='zero', or drop the row."
            )
        return normal_terms(score / np.sqrt(precision), precision)

    def _entries(self) -> dict[str, np.ndarray]:
        return {"row": self._fit.seen}

    def plot(
        self,
        at: Any = None,
        idata: Any = None,
        *,
        ax: Any = None,
        component: str | int | None = None,
        pred_noise: Any = False,
        offset: Any = 0,
        positions: Any = None,
        progressbar: bool = True,
    ) -> Any:
        """Plot bands on a line, maps of the mean and sd on a grid, or a coloured graph.

        A grid of three axes shows its middle slice along the last. `positions` places a graph's
        nodes, as (nodes, 2) or a dict by label. Returns the axes, which `ax` may supply; the rest
        is as for `predict`.
        """
        fit, draws = self._fit, Draws(idata)
        query = self._query(at, False, component, pred_noise, offset, None, None, None)
        if sparse.issparse(at):
            raise ValueError("at holds functionals, which have no place on a map. Use predict.")
        prediction, data = query.moments(draws, progressbar), None
        chosen = pick_component(tuple(term.name for term in fit.terms), component)
        if len(chosen) == len(fit.terms) and not fit.design.functionals:
            y = self._data(fit.y, fit.frozen[1], offset, pred_noise, draws, Units())
            # A map shows only where the readings are.
            y = fit.y if len(fit.terms[0].domain.shape) > 1 else y
            data = None if y is None else fit.design.wrap(y, {})
        label = self._name if component is None else fit.terms[chosen[0]].name or self._name
        return plots.plot_field(fit.terms[0].domain, prediction, data, label, positions, ax)


class LaplaceFieldPosterior(LaplacePosterior, FieldPosterior):
    """A `Posterior` on a grid or a graph under a likelihood."""

    def _query(self, at: Any, *options: Any) -> Prediction:
        states, component, pred_noise, *rest = options
        latent = super()._query(at, states, component, False, *rest)
        assert isinstance(latent, _Query)
        asked, fitted = latent.design.matrix, self._fit.design.matrix
        same = asked.shape == fitted.shape and not (asked != fitted).nnz
        return self._add_noise(latent, pred_noise, same)
