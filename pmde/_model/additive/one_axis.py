"""Which sums go through the Kalman filter, and how their questions are put to it."""

from dataclasses import dataclass, replace

import numpy as np

from pmde._inputs.tables import Table
from pmde._inputs.types import Tensor
from pmde._model.additive.border import Border, BorderedSolver, Pieces, in_order
from pmde._model.additive.coefficients import CoefficientsPart
from pmde._model.additive.in_time import TimePart
from pmde._model.additive.network import identity
from pmde._model.additive.part import Part
from pmde._model.contract import Readings
from pmde._model.model import Request
from pmde._model.time.recursion import Recursion
from pmde._ops.arrays import scatter
from pmde._ops.sparse_tensor import block_diag


def _columns(part: CoefficientsPart, rows: slice | np.ndarray) -> np.ndarray:
    """A regression's columns, whitened if it is flat."""
    Z = part.Z[rows].toarray()
    return Z @ part.matrix().matrix().toarray() if part.is_flat else Z


def _intercept(regressions: dict[int, CoefficientsPart]) -> int | None:
    """The regression whose first column is a flat intercept."""
    found = (i for i, x in regressions.items() if x.is_flat and x.coding.names[0] == "Intercept")
    return next(found, None)


@dataclass(frozen=True, eq=False)
class OneAxis:
    """The effects in time, all in one `recursion`, and the regressions; each by its position.

    If one effect is centred, the recursion keeps its flat constant, in place of an intercept. The
    sum is then the same, though the effects are not.
    """

    in_time: dict[int, TimePart]
    regressions: dict[int, CoefficientsPart]
    recursion: Recursion
    order: np.ndarray  # the table's row at each of its own, which are sorted to spare the cache
    absorbed: int | None  # the regression that has lost its intercept
    constant: float

    @classmethod
    def of(cls, parts: tuple[Part, ...]) -> "OneAxis | None":
        """For a sum with one output, if it is of this kind."""
        in_time = {i: x for i, x in enumerate(parts) if isinstance(x, TimePart)}
        regressions = {
            i: x
            for i, x in enumerate(parts)
            if isinstance(x, CoefficientsPart) and not x.effect.columns
        }
        effects = [x.effect for x in in_time.values()]
        axes = {(x.columns, x.by, x.terms[0].time_unit) for x in effects}
        if len(in_time) + len(regressions) < len(parts) or len(axes) != 1:
            return None
        constant, absorbed = sum(x.constant for x in regressions.values()), None
        if centred := [x for x in in_time.values() if x.effect.centered]:
            state, absorbed = centred[0].constant_state, _intercept(regressions)
            simple = len(centred) == 1 and not effects[0].by and centred[0].has_fixed_directions
            if state is None or absorbed is None or not simple:
                return None
            constant -= 2 * np.log(abs(state[1] * _columns(regressions[absorbed], slice(1))[0, 0]))
        together = replace(effects[0], terms=sum((x.terms for x in effects), ()), centered=False)
        first = next(iter(in_time.values()))
        order = first.problem.rows[first.rows].order()
        recursion = together.recursion(first.setting, order)
        return cls(in_time, regressions, recursion, order, absorbed, constant)

    def _border(self, parts: dict[int, Part], rows: slice | np.ndarray, count: int) -> np.ndarray:
        """The columns of all the regressions, which are zero but for `parts`."""
        blocks = [np.zeros((count, 0))]
        for i, fitted in self.regressions.items():
            part = parts.get(i)
            if isinstance(part, CoefficientsPart):
                blocks.append(_columns(part, rows)[:, i == self.absorbed :])
            else:
                blocks.append(np.zeros((count, fitted.Z.shape[1] - (i == self.absorbed))))
        return np.hstack(blocks)

    def _root(self) -> tuple[Tensor, np.ndarray]:
        """The matrix from the sources to the border's coefficients, and which sources are flat."""
        roots = [
            identity(x.Z.shape[1] - (i == self.absorbed)) if x.is_flat else x.matrix()
            for i, x in self.regressions.items()
        ]
        root, flags = (
            block_diag([identity(0), *roots]),
            [x.is_flat for x in self.regressions.values()],
        )
        dense = scatter(root.data, root.rows * root.width + root.columns, len(root) * root.width)
        is_flat = (
            np.repeat(np.array(flags, bool), [x.width for x in roots])
            if roots
            else np.zeros(0, bool)
        )
        return dense.reshape((len(root), root.width)), is_flat

    def parameters(self) -> list[Tensor]:
        """Those that `BorderedSolver` takes."""
        return [self._root()[0], *self.recursion.parameters()]

    def solver(self, readings: Readings) -> BorderedSolver:
        """For readings with Gaussian errors."""
        X = self._border(dict(self.regressions), self.order, len(readings.y))
        has_mean = any(term.sketch.has("mean", "m0") for term in self.recursion.terms)
        border = Border(np.ascontiguousarray(X.T), self._root()[1], self.constant, has_mean)
        inner = self.recursion.solver(in_order(readings, self.order), False, False)
        return BorderedSolver(inner, len(self.recursion.parameters()), border, self.order, readings)

    def _blocks(self, chosen: list[int]) -> list[int]:
        owners = [i for i, x in self.in_time.items() for _ in x.effect.terms]
        return [b for b, i in enumerate(owners) if i in chosen]

    def at_rows(self, table: Table | None, parts: dict[int, Part]) -> Pieces | None:
        """The route to the sum of `parts` at the rows of `table`, or else of the fit; if any."""
        if self.absorbed is not None and len(parts) < len(self.in_time) + len(self.regressions):
            return None
        blocks, count, request = (
            self._blocks(list(parts)),
            self.recursion.frame.rows.size,
            Request(),
        )
        if table is not None and blocks:
            first = next(iter(self.in_time.values()))
            if first.is_new(table).any():
                return None
            (times, units), varies = (
                first.effect.read(table),
                any(x.varies for x in self.recursion.terms),
            )
            frame = table.frame.reset_index(drop=True) if varies else None
            request = Request(times, unit=units, covariates=frame)
        rows = slice(None) if table is None else slice(count, None)
        X = self._border(parts, rows, count if table is None else len(table))
        asked = self.recursion.select(request) if blocks else None
        if asked is not None and table is None:
            asked = replace(asked, index=np.argsort(self.order))
        return Pieces(asked, [blocks], [X])

    def at_own(self, parts: tuple[Part, ...]) -> Pieces | None:
        """The route to the effects at their own coordinates, which `parts` end with; if any."""
        first, count = next(iter(self.in_time.values())), self.recursion.frame.rows.size
        if self.absorbed is not None or first.effect.by or not self.recursion.problem.plan.is_plain:
            return None
        X = [self._border({i: x}, slice(count, None), len(x) - count) for i, x in enumerate(parts)]
        blocks = [self._blocks([i]) for i in range(len(parts))]
        return Pieces(self.recursion.select(Request(first.own_times())), blocks, X)
