"""Predictions from a fit: moments, paths, and a draw as a model variable."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import Variable

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.axes import RowAxis
from pmde._inputs.frames import Frame, row_axis
from pmde._inputs.types import Dims
from pmde._inputs.values import axes_of
from pmde._ops.system import System
from pmde._processes.draws import Draws, mix
from pmde._processes.fit import Fit
from pmde._processes.many_paths import is_worthwhile, many_paths
from pmde._processes.prediction import Batch, Prediction, read_noise
from pmde._processes.problem import pick_component

NO_NOISY_STATES = "pred_noise adds errors to outputs, not states. Drop one of the two."


@dataclass(frozen=True, eq=False)
class Query(Prediction):
    """What a prediction asks for."""

    fit: Fit
    index: np.ndarray  # the rows asked for, among the fit's
    blocks: list[int]
    states: bool
    offset: Any
    noise: Any  # the standard deviation of errors to add
    free: bool = False  # variables that the draws lack are drawn anew for each path
    given: Variable | None = None  # all the fitted rows' states, in place of the readings

    @classmethod
    def read(
        cls,
        fit: Fit,
        at: Any,
        states: bool = False,
        component: Any = None,
        pred_noise: Any = False,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        frame: Frame | None = None,
    ) -> "Query":
        """Read the arguments that `Posterior.predict` documents."""
        problem, readings = fit.problem, fit.readings
        blocks, index = pick_component(problem.names, component), np.arange(len(problem.rows))
        if at is not None:
            new = problem.rows.select(at, unit)
            frame = Frame(row_axis("at", at, len(new), new.labels), readings.axis)
            frame.rows.note("unit", axes_of(unit))
            extended, kept = problem.extend(new, inputs, frame, fit.keeps_all)
            fit = replace(fit, problem=extended, kept=kept)
            index = np.arange(len(kept), len(extended.rows))
        elif inputs is not None:
            raise ValueError("inputs is given without at. Give the times that its rows belong to.")
        elif unit is not None:
            index = problem.rows.of_units(unit)

        width = len(problem.system.states(blocks)) if states else problem.system.shape.p
        needed, sigma = np.ones((len(index), width), bool), readings.sigma
        if pred_noise is not False and states:
            raise ValueError(NO_NOISY_STATES)
        if readings.sigma_by_row:
            sigma = sigma[index] if at is None else None
        frame = frame or Frame(RowAxis(len(index)), readings.axis)
        frame.units, frame.codes = problem.rows.units, fit.problem.rows.codes[index]
        noise = read_noise(frame, pred_noise, sigma, needed)
        if isinstance(pred_noise, bool | np.bool_) and pred_noise:
            blocks = blocks + list(range(len(problem.names), problem.system.shape.blocks))
        return cls(fit, index, blocks, states, frame.read("offset", offset, needed)[0], noise)

    def project(self, system: System, states: Any, centred: bool = False) -> Any:
        """What was asked for, from states of shape (..., all rows, n)."""
        rows, states = self.fit.problem.rows, states[..., self.index, :]
        if self.states:
            return states[..., system.states(self.blocks)]
        inputs, codes = rows.inputs[self.index], rows.codes[self.index]
        return system.output(states, inputs, codes, self.blocks, centred)

    def last_axis(self) -> dict[str, Any]:
        """The coordinate of the results' last axis, unless there is one output."""
        if self.states:
            return {"state": np.arange(len(self.fit.problem.system.states(self.blocks)))}
        outputs = self.fit.readings.outputs
        return {"output": np.asarray(outputs)} if len(outputs) > 1 else {}

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), max(map(len, self.last_axis().values()), default=1)

    @property
    def batch_size(self) -> int:
        problem = self.fit.problem
        if self.free and any(map(is_symbolic, (problem.system.values, self.offset, self.noise))):
            return 1
        return max(1, 2**22 // (len(problem.rows) * problem.system.shape.n))

    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        problem = self.fit.problem
        codes = problem.rows.codes
        return codes[: len(self.fit.kept)].repeat(problem.system.shape.p), codes[self.index]

    def wrap(self, array: np.ndarray, lead: dict[str, Any]) -> xr.DataArray:
        array = array.reshape(*map(len, lead.values()), *self.shape)
        return self.fit.problem.rows[self.index].wrap(array, lead, self.last_axis())

    def moments(self, draws: Draws, show: bool) -> xr.Dataset:
        fit, layout = self.fit, self.fit.problem.layout()

        def each() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for case in fit.cases(draws, (self.offset, self.noise), show=show):
                offset, noise = case.extras
                moments = fit.solve(layout, case, moments=True)[2]
                columns = moments.reshape(len(moments), case.system.shape.n, -1).transpose(2, 0, 1)
                factors = (self.project(case.system, x, centred=True) for x in columns[1:])
                variance = sum(factor**2 for factor in factors) + noise**2
                yield self.project(case.system, columns[0]) + offset, variance

        return xr.Dataset({name: self.wrap(x, {}) for name, x in mix(each()).items()})

    def _fitted(self, system: System, states: np.ndarray) -> np.ndarray:
        problem, count = self.fit.problem, len(self.fit.kept)
        inputs, codes = problem.rows.inputs[:count], problem.rows.codes[:count]
        outputs = system.output(states[:, :count], inputs, codes, problem.terms)
        return outputs.reshape(len(states), -1)

    def batches(
        self, draws: Draws, index: Any, counts: Sequence[int], rng: Any, show: bool
    ) -> Iterator[Batch]:
        fit, layout = self.fit, self.fit.problem.layout()
        options = {"index": index, "rng": rng if self.free else None, "show": show}
        cases = fit.cases(draws, (self.offset, self.noise), **options)
        for case, count in zip(cases, counts, strict=True):
            offset, noise = case.extras
            states = fit.solve(layout, case, paths=count, rng=rng)[3]
            values = self.project(case.system, states) + offset
            if noise.any():
                values += noise * rng.standard_normal(values.shape)
            yield Batch(values, partial(self._fitted, case.system, states), case.laplace)

    def draw(self, draws: Draws, sources: np.ndarray, rng: Any, show: bool) -> np.ndarray:
        extras = self.offset, self.noise
        if self.free or not is_worthwhile(self.fit, sources, extras):
            return super().draw(draws, sources, rng, show)
        asked = self.index, self.blocks, self.states, extras
        out, failed = many_paths(self.fit, *asked, draws, sources, rng, show)
        if failed.any():
            out[failed] = super().draw(draws, sources[failed], rng, show)
        return out

    def positions(self, dims: Dims) -> np.ndarray:
        rows, positions = self.fit.problem.rows, np.arange(np.prod(self.shape)).reshape(self.shape)
        frame = Frame(row_axis("at", None, len(self.index), rows.labels[self.index]))
        frame.outputs = frame.outputs if self.states else self.fit.readings.axis
        frame.check_dims(dims)
        order = frame.declare(dims)
        return positions[:, 0 if not self.last_axis() else slice(None) if order is None else order]

    def graph(self, name: str, dims: Dims) -> Variable:
        problem, states = self.fit.problem, self.given
        n, _, _, d, *_ = problem.system.shape
        rows, units = len(problem.rows), len(problem.rows.units)
        errors = len(self.index) * self.shape[1] * bool(is_symbolic(self.noise) or self.noise.any())
        z = pm.Normal(f"{name}_normals", shape=rows * n + units * d + errors).astype("float64")
        normals = z[: rows * n].reshape((rows, n)), z[rows * n :][: units * d].reshape((units, d))
        if states is None:
            states = self.fit.draw(*normals)
        else:
            y, sigma = self.fit.padded(states, np.zeros((1, n)))
            states = problem.system.seen_whole().draw(problem.layout(), y, sigma, *normals)
        draw = self.project(problem.system, states) + self.offset
        if errors:
            draw = draw + self.noise * z[-errors:].reshape((len(self.index), -1))
        return draw
