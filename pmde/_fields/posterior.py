"""A field conditioned on readings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pmde._equations.values import is_symbolic, list_rows
from pmde._fields import plots
from pmde._fields.design import Design
from pmde._fields.fit import FieldFit, flatten
from pmde._fields.sparse_engine import spread
from pmde._ops.arrays import apply
from pmde._processes.checks import label_entries
from pmde._processes.draws import Draws, batches, mix
from pmde._processes.plots import less_offset
from pmde._processes.posterior import Posterior
from pmde._processes.problem import pick_component
from pmde._processes.readings import check_new_variable, read_by_row, read_sigma
from pmde._processes.units import Units


def refuse_time_arguments(**arguments: Any) -> None:
    """Refuse what only a process in time has."""
    if given := [name for name, x in arguments.items() if x is not None and x is not False]:
        raise ValueError(
            f"{given[0]} belongs to processes in time, and this is a Field. Leave it out; for "
            "independent replicates, call observe once for each."
        )


def variable_shape(design: Design, dims: Any) -> tuple[int, ...]:
    """A whole grid keeps its shape, unless `dims` names a single axis."""
    single = dims is not None and (isinstance(dims, str) or len(dims) == 1)
    return (len(design),) if single else design.shape


class _Query:
    """What a prediction asks for."""

    def __init__(
        self, fit: FieldFit, at: Any, component: Any, pred_noise: Any, offset: Any
    ) -> None:
        self.fit, self.design = fit, Design.read("at", at, fit.terms[0].domain)
        chosen = pick_component(tuple(term.name for term in fit.terms), component)
        self.terms = tuple(fit.terms[i] for i in chosen)
        self.T = spread(self.design.matrix, len(fit.terms), chosen)
        needed, noise = np.ones((len(self.design), 1), bool), np.zeros(1)
        if not isinstance(pred_noise, bool | np.bool_):
            noise = read_sigma(
                "pred_noise", flatten("pred_noise", pred_noise, self.design), needed
            )[0][:, 0]
        elif pred_noise and fit.sigma_by_row:
            raise ValueError(
                "pred_noise=True cannot tell the errors at new points, as sigma differs by row. "
                "Pass their standard deviations as pred_noise."
            )
        elif pred_noise:
            noise = fit.frozen[0]
        self.extras = (
            read_by_row("offset", flatten("offset", offset, self.design), needed)[0][:, 0],
            noise,
        )

    def moments(self, draws: Draws, show: bool) -> xr.Dataset:
        evaluate = self.fit.engine.moments(self.T)

        def each() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for arguments, (offset, noise) in self.fit.cases(draws, self.extras, show=show):
                mean, variance = evaluate(*arguments)
                yield (
                    mean + self.design.level(self.terms, arguments[0]) + offset,
                    variance + noise**2,
                )

        return xr.Dataset({name: self.design.wrap(x, {}) for name, x in mix(each()).items()})

    def paths(self, draws: Draws, count: int | None, seed: Any, show: bool) -> xr.DataArray:
        rng = np.random.default_rng(seed)
        sources, lead = draws.choose(count, rng)
        out = np.empty((len(sources), len(self.design)))
        index, groups = batches(sources, max(1, 2**23 // self.T.shape[1]))
        cases = self.fit.cases(draws, self.extras, index=index, show=show)
        for (arguments, (offset, noise)), group in zip(cases, groups, strict=True):
            x = self.fit.engine.draw(
                *arguments, lambda *size: rng.standard_normal(size), len(group)
            )
            out[group] = x @ self.T.T + self.design.level(self.terms, arguments[0]) + offset
            if noise.any():
                out[group] += noise * rng.standard_normal((len(group), len(self.design)))
        return self.design.wrap(out, lead)

    def variable(self, name: str, dims: Any) -> Any:
        shape, (offset, noise) = variable_shape(self.design, dims), self.extras
        dims, engine = check_new_variable(name, dims, shape), self.fit.sparse
        errors = len(self.design) * bool(is_symbolic(noise) or noise.any())
        z = pm.Normal(f"{name}_normals", shape=len(engine.random) + len(engine.G) + errors)
        parts = iter((z[: len(engine.random)], z[len(engine.random) :][: len(engine.G)]))
        arguments = self.fit.arguments(self.fit.frozen)
        x = engine.draw(*arguments, lambda *_: next(parts)[None], 1)[0]
        draw = apply(self.T, x) + self.design.level(self.terms, arguments[0]) + offset
        return pm.Deterministic(
            name, (draw + noise * z[-errors:] if errors else draw).reshape(shape), dims=dims
        )


class FieldPosterior(Posterior):
    """A `Posterior` on a grid or a graph. Each draw costs one factorisation."""

    def __init__(self, name: str, fit: FieldFit) -> None:
        super().__init__(name)
        self._fit = fit

    def _evidence(self, draws: Draws, show: bool) -> Iterator[float]:
        return (self._fit.engine.density(*case) for case, _ in self._fit.cases(draws, show=show))

    def _query(self, at: Any, *options: Any) -> _Query:
        states, component, pred_noise, offset, inputs, unit = options
        refuse_time_arguments(states=states, inputs=inputs, unit=unit)
        return _Query(self._fit, at, component, pred_noise, offset)

    def _leave_one_out(self, draws: Draws, show: bool) -> xr.Dataset:
        fit = self._fit
        results = [fit.engine.leave_one_out(*case) for case, _ in fit.cases(draws, show=show)]
        score, precision = np.transpose(results, (1, 0, 2))
        if (alone := np.isin(range(len(fit.y)), fit.seen[(precision <= 0).any(axis=0)])).any():
            raise ValueError(
                f"y in {list_rows(alone)} has no leave-one-out density: it alone pins a flat "
                "direction, or its sigma is tiny but not 0. Pass null='zero', or drop the row."
            )
        return label_entries(
            self._name, draws, score / np.sqrt(precision), precision, {"row": fit.seen}
        )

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
        query = _Query(fit, at, component, pred_noise, offset)
        if query.design.functionals:
            raise ValueError("at holds functionals, which have no place on a map. Use predict.")
        prediction, data = query.moments(draws, progressbar), None
        if len(query.terms) == len(fit.terms) and not fit.design.functionals:
            data = fit.design.wrap(
                less_offset(fit.y, fit.frozen[1], query.extras[0], draws, Units()), {}
            )
        label = self._name if component is None else query.terms[0].name or self._name
        return plots.plot_field(fit.terms[0].domain, prediction, data, label, positions, ax)
