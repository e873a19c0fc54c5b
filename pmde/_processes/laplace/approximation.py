"""Laplace's approximation, as a graph and draw by draw.

At the mode c, each log likelihood ℓ is replaced by its parabola: the *site* g·(f − c) − ½w·(f − c)²
with g = ℓ′ and w = −ℓ″. The evidence is then Σℓ(c) plus the log integral of the prior times the
sites. `docs/mathematics.md` derives the gradient.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from pmde._inputs.arrays import INTERPRETED, list_rows
from pmde._inputs.units import Units
from pmde._ops.held import held
from pmde._ops.newton import find_mode
from pmde._processes.draws import Draws, freeze
from pmde._processes.laplace.family import Family
from pmde._solvers.newton.search import FOUND, IMPOSSIBLE, LOST, MOST_STEPS, SINGULAR

#: Takes the sites c, g and w and whether to be complete. Gives the log integral of the prior times
#: the sites and the outputs' means, and if complete their variances and every constant.
Tilt = Callable[[Any, Any, Any, bool], tuple[Any, Any, Any]]

COMPILED_FROM = 200_000  # the work, in draws × (1,000 + entries), that repays compiling


class Sites(NamedTuple):
    """The approximation. The vectors run over all entries of y; f is c + offset at the mode."""

    status: Any
    density: Any
    c: Any
    g: Any
    w: Any
    value: Any  # ℓ
    variance: Any
    offset: Any


def approximate(
    family: Family, y: Any, parameters: Sequence[Any], tilt: Tilt, offset: Any
) -> Sites:
    """The graph, for flat vectors `y` and `offset`. The density is −inf unless a mode is found."""
    missing = pt.isnan(y)
    offset = pt.where(missing, 0.0, offset)
    f, c, g, w = (pt.vector(dtype="float64") for _ in "fcgw")
    total, mean, _ = tilt(c - offset, g, w, False)
    status, mode = find_mode(
        pt.where(missing, 0.0, y),
        ([f], [pt.stack(family.terms(f, y, parameters)[:3])]),
        ([c, g, w], [total, mean + offset]),
    )
    c = held(mode - offset)
    value, g, w, third = family.terms(c + offset, y, parameters)
    total, mean, variance = tilt(c, g, w, True)
    # The mean is one more Newton step from c. So the last term is nothing, but its gradient is the
    # mode's movement times the slope of the log determinant.
    density = value.sum() + total + (held(variance * third / 2) * (mean - c)).sum()
    status = pt.where(pt.eq(status, FOUND) & ~(abs(density) < np.inf), SINGULAR, status)
    density = pt.where(pt.eq(status, FOUND), density, -np.inf)
    return Sites(status, density, c, g, w, value, variance, offset)


class Laplace:
    """The approximation at numbers.

    `prior` takes the process's `own` parameters, and returns their `Tilt` and the offset. After a
    failure, `explain` takes them with a note, and raises if it knows the cause.
    """

    def __init__(
        self,
        family: Family,
        y: np.ndarray,
        own: Sequence[Any],
        prior: Callable[..., tuple[Tilt, Any]],
        explain: Callable[..., None],
        units: Units,
    ) -> None:
        self.family, self.y, self.units = family, y.ravel(), units
        self.present = ~np.isnan(self.y)
        #: The process's parameters, then the family's.
        self.parameters = [freeze(x) for x in (*own, *family.parameters)]
        self._count, self._prior, self._explain = len(own), prior, explain
        self._functions: dict[tuple[str, bool], Any] = {}
        self._latest: tuple[Sequence[np.ndarray], Sites] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_functions": {}}

    def graph(self, parameters: Sequence[Any], y: Any = None) -> Sites:
        """The approximation at variables in the order of `parameters`."""
        parameters = list(map(pt.as_tensor, parameters))
        y, own = pt.as_tensor(self.y if y is None else y), parameters[: self._count]
        return approximate(self.family, y, parameters[self._count :], *self._prior(*own))

    def _function(self, name: str, draws: Draws, build: Callable[..., Any]) -> Any:
        """Compile `build`, which takes stand-ins and returns further inputs and the outputs."""
        fast = (name, True) in self._functions or draws.size * (1000 + len(self.y)) > COMPILED_FROM
        if (name, fast) not in self._functions:
            inputs = [pt.as_tensor(x).type() for x in self.parameters]
            more, outputs = build(inputs)
            self._functions[name, fast] = pm.compile(
                [*inputs, *more],
                outputs,
                mode=None if fast else INTERPRETED,
                on_unused_input="ignore",
            )
        return np.errstate(all="ignore")(self._functions[name, fast])

    def solve(self, numbers: Sequence[np.ndarray], draws: Draws, note: str) -> Sites:
        """The approximation at one of `draws`, or an error."""
        latest = self._latest
        if latest is not None and all(map(np.array_equal, numbers, latest[0])):
            return latest[1]
        function = self._function("sites", draws, lambda inputs: ([], list(self.graph(inputs))))
        sites = Sites(*function(*numbers))
        if sites.status == FOUND:
            self._latest = [np.copy(x) for x in numbers], sites
            return sites
        self._explain(note, *numbers[: self._count])
        bad = ~np.isfinite(sites.value + sites.g + sites.w).reshape(self.family.shape)
        message = {
            IMPOSSIBLE: f"likelihood gives y no finite density or slope in {list_rows(bad)}. Check "
            "those readings, their offset and the distribution's parameters.",
            SINGULAR: "The process has no mode given y: the readings do not pin a flat direction, "
            "as when all counts are zero, or a scale is extreme. Pass a Start or null='zero'.",
            LOST: f"The search for the process's mode did not converge in {MOST_STEPS} steps. It "
            "may lie at infinity, as when all counts are zero and a direction is flat, or at a "
            "kink or edge of likelihood. Pass a Start or null='zero', or use prior.",
        }
        raise ValueError(message[int(sites.status)] + note)

    def each(self, draws: Draws, show: bool) -> Iterator[tuple[Sites, list[np.ndarray]]]:
        """Yield the approximation and `parameters` as numbers, for each draw."""
        for i, numbers in enumerate(draws.evaluate(self.parameters, self.units, show=show)):
            yield self.solve(numbers, draws, draws.describe(i)), numbers

    def pointwise(self, method: str, draws: Draws) -> Callable[..., np.ndarray]:
        """A `Family` method as a function of `parameters`, y, and f with a leading axis."""

        def build(inputs: list[Any]) -> tuple[list[Any], Any]:
            y, f, many = pt.dvector(), pt.dvector(), pt.dmatrix()
            graph = getattr(self.family, method)(f, y, inputs[self._count :])
            return [y, many], vectorize_graph(graph, {f: many})

        return self._function(method, draws, build)
