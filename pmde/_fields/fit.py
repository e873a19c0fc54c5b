"""Fields with their readings."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise
from scipy import sparse

from pmde._equations.null_spaces import has_full_rank
from pmde._fields.design import Design
from pmde._fields.fourier_engine import fourier_engine
from pmde._fields.presence import Presence
from pmde._fields.sparse_engine import SparseEngine, unit_rows
from pmde._fields.term import Bind, FieldTerm
from pmde._inputs.arrays import current, is_symbolic
from pmde._inputs.axes import RowAxis
from pmde._inputs.frames import Frame
from pmde._inputs.units import Units
from pmde._inputs.values import Value
from pmde._ops.arrays import apply
from pmde._ops.custom import GMRFRV, make_rv
from pmde._processes.draws import Draws, freeze
from pmde._processes.readings import read_readings


def binder(variables: list[Value], stand_ins: Sequence[Any]) -> Bind:
    """Bind each of `variables` to its stand-in, and any other value to its own numbers."""
    table = dict(zip(variables, stand_ins, strict=True))
    return lambda value: table.get(value, value.data)


def guard(x: Any, X: Any) -> Any:
    """`x`, with an error should `pm.set_data` move the points that the pattern was built for."""
    if not is_symbolic(X):
        return x
    points = np.ravel(current("X", X))
    same = pt.eq(X.size, len(points)) & pt.all(pt.eq(X.ravel()[:, None][: len(points), 0], points))
    message = "X has changed, but a field's points are fixed. Build the model again."
    return CheckAndRaise(ValueError, message)(pt.as_tensor(x), same)


class FieldFit:
    """The terms of a sum, the rows at which it is read, and the engine that suits them."""

    def __init__(
        self, terms: tuple[FieldTerm, ...], design: Design, y: Value, sigma: Value, offset: Value
    ) -> None:
        self.terms, self.design = terms, design
        readings = read_readings(Frame(RowAxis(len(design))), y, sigma, offset, 1)
        self.y, self.sigma_by_row = readings.y[:, 0], readings.sigma_by_row
        self.variables = [value for term in terms for value in term.variables]
        #: sigma, the offset and the terms' variables.
        self.parameters = [
            readings.sigma[:, 0],
            readings.offset[:, 0],
            *(v.data for v in self.variables),
        ]
        self.frozen = [freeze(x) for x in self.parameters]

        sds, shifts = self.parameters[:2]
        self.presence = Presence(self.design.matrix, self.y, sds, shifts, terms[0].max_memory)
        self.seen = self.presence.seen
        self._A, sd = self.design.matrix[self.seen], self.parameters[0]
        self._exact = np.broadcast_to(False if is_symbolic(sd) else sd == 0, len(self.y))[self.seen]
        bases = [term.basis for term in terms if term.is_flat]
        if bases and not has_full_rank(unit_rows(self._A) @ sparse.hstack(bases, format="csr")):
            raise ValueError(
                f"The data do not pin the null space, which has {sum(b.shape[1] for b in bases)} "
                "flat directions: a component has no reading, or the points lie on a line. Add "
                "readings, or pass null='zero'."
            )
        self.has_flat = any(basis.shape[1] for basis in bases)
        self.engine = self._choose_engine()

    def _choose_engine(self) -> Any:
        engine = fourier_engine(self.terms, self._A, not self.sigma_by_row, self._exact)
        if engine is None:
            _ = self.sparse.plan  # a factor that is too large is refused now
        return engine or self.sparse

    @cached_property
    def sparse(self) -> SparseEngine:
        """The engine that handles every case."""
        return SparseEngine(self.terms, self._A, self._exact)

    def arguments(self, parameters: Sequence[Any], y: Any = None) -> tuple[Bind, Any, Any]:
        """What an engine takes, from numbers or variables in the order of `parameters`."""
        sigma, offset, *stand_ins = parameters
        bind, y = binder(self.variables, stand_ins), self.y if y is None else y
        residual = self.presence.residual(y, offset + self.design.level(self.terms, bind))
        return bind, residual, (sigma * np.ones(len(self.y)))[self.seen]

    def frozen_arguments(self) -> tuple[Any, ...]:
        """What the sparse engine takes, for the data as they were read."""
        return self.arguments(self.frozen)

    def cases(
        self, draws: Draws, extras: Sequence[Any] = (), **options: Any
    ) -> Iterator[tuple[Any, Any, Any]]:
        """Yield for each draw the engine's arguments, `extras` as numbers, and `Batch.laplace`."""
        for numbers in draws.evaluate([*extras, *self.frozen], Units(), **options):
            bind, y, sigma = arguments = self.arguments(numbers[len(extras) :])
            positive = (
                all(term.is_possible(bind) for term in self.terms)
                and (self._exact | (sigma > 0)).all()
            )
            if not (positive and np.isfinite(y).all()):
                raise ValueError(
                    "noise or sigma is not positive, or the mean is not finite. Check the priors "
                    "and idata; for exact readings, pass sigma=0 as a number."
                )
            yield arguments, numbers[: len(extras)], None

    def random_variable(self, value: Any, X: Any) -> Any:
        """The readings' distribution. Its draws take flat directions from their fit to `value`."""
        shape = self.design.variable_shape(None) if value.ndim > 1 else self.y.shape
        flat = self.has_flat

        def draw(normals: Any, y: Any, *parameters: Any) -> Any:
            bind, *readings = self.arguments(parameters, y if flat else None)
            f = self.engine.replicate(bind, *readings, normals)
            output = (
                apply(self.design.matrix, f) + self.design.level(self.terms, bind) + parameters[1]
            )
            return pt.specify_shape(
                (output + parameters[0] * normals(len(self.y))).reshape(shape), shape
            )

        def density(y: Any, _: Any, *parameters: Any) -> Any:
            bind, y, sigma = self.arguments(parameters, self.presence.flat(y, value))
            total = self.engine.density(bind, y, sigma)
            possible = pt.all([term.is_possible(bind) for term in self.terms]) & pt.all(sigma >= 0)
            return pt.where(possible & (total < np.inf), total, -np.inf)

        sigma, *rest = self.parameters
        parameters = self.presence.flat(value, value) if flat else 0.0, guard(sigma, X), *rest
        return make_rv(GMRFRV, parameters, draw, density, lambda *_: shape)
