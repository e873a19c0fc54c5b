"""A field under a likelihood."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pmde._fields.design import Design
from pmde._fields.fit import FieldFit, binder, guard
from pmde._fields.sparse_engine import Rows, SparseEngine, check_loss
from pmde._fields.term import Bind, FieldTerm
from pmde._inputs.types import Likelihood
from pmde._inputs.units import Units
from pmde._inputs.values import Value, read_value
from pmde._ops.arrays import apply, join, scatter
from pmde._ops.custom import GMRFRV, make_rv
from pmde._processes.draws import Draws
from pmde._processes.laplace.approximation import Laplace, Tilt
from pmde._processes.laplace.screening import read_family
from pmde._solvers.sparse.least_squares import LOGDET, SQUARES


class SiteEngine(SparseEngine):
    """Takes the sites c, g and w in place of y and sigma. Every reading is a sparse row."""

    widest = np.inf

    def __init__(self, terms: tuple[FieldTerm, ...], A: sparse.csr_array) -> None:
        super().__init__(terms, A, np.zeros(A.shape[0], bool))
        self.normals = self.A.shape[1] + len(self.G)

    def _assemble(self, bind: Bind, *sites: Any) -> Rows:
        (s, b, tau, pins), (c, g, w) = self._prior(bind), sites
        weights = join([np.ones(self.pattern.shape[0] - self.rows), w])
        parts = join([*s, self.A.data]), join([*b, c]), join([np.zeros(0), *tau])
        return Rows(*parts, np.zeros(len(self.G)), pins, weights, apply(self.A.T, g)[None])

    def tilt(self, bind: Bind) -> Tilt:
        """The prior at some coefficients."""

        def tilted(c: Any, g: Any, w: Any, complete: bool) -> tuple[Any, Any, Any]:
            rows = self._assemble(bind, c, g, w)
            solution = self._solve(rows, t=rows.s if complete else None)
            total, mean = -0.5 * solution.report[LOGDET], apply(self.A, solution.x[0])
            if not complete:
                return total, mean, None
            total += 0.5 * (self._constant(bind) - solution.report[SQUARES] - rows.pins)
            products = solution.TZ[self.pattern.nnz - self.A.nnz :] * self.A.data
            return total - (g * c).sum(), mean, scatter(products, self.A.tocoo().row, self.rows)

        return tilted

    def draw(self, bind: Bind, *data: Any, normals: Callable[..., Any], count: int) -> Any:
        solution = self._solve(self._assemble(bind, *data), normals=normals(count, self.normals))
        return solution.x[0] + solution.draws


class SiteFit(FieldFit):
    """A `FieldFit` whose readings give way to their sites."""

    def __init__(
        self,
        terms: tuple[FieldTerm, ...],
        design: Design,
        y: Value,
        likelihood: Likelihood,
        offset: Value,
        given: tuple[int, ...],
    ) -> None:
        if any(term.solver == "fourier" for term in terms):
            raise ValueError("solver='fourier' needs Gaussian errors. Leave solver out.")
        super().__init__(terms, design, y, read_value("sigma", 1), offset)
        family = read_family(likelihood, self.y, given, len(design.shape))
        self.laplace = Laplace(
            family, self.y, self.parameters[1:], self._prior, self._explain, Units()
        )

    def _choose_engine(self) -> Any:
        self.sparse = SiteEngine(self.terms, self._A)
        _ = self.sparse.plan
        return self.sparse

    def _prior(self, offset: Any, *stand_ins: Any) -> tuple[Tilt, Any]:
        bind, size = binder(self.variables, stand_ins), len(self.y)
        tilt = self.engine.tilt(bind)
        possible = pt.all([term.is_possible(bind) for term in self.terms])

        def tilted(c: Any, g: Any, w: Any, complete: bool) -> tuple[Any, Any, Any]:
            total, *moments = tilt(c[self.seen], g[self.seen], w[self.seen], complete)
            mean, variance = (x if x is None else scatter(x, self.seen, size) for x in moments)
            return pt.where(possible, total, -np.inf), mean, variance

        return tilted, offset + self.design.level(self.terms, bind)

    def _explain(self, note: str, offset: np.ndarray, *numbers: np.ndarray) -> None:
        bind = binder(self.variables, numbers)
        if not all(term.is_possible(bind) for term in self.terms):
            raise ValueError(f"noise is not positive. Check the priors and idata.{note}")
        for term in self.terms:
            check_loss(term.constant(bind)[1])

    def _engine_arguments(self, parameters: Sequence[Any], sites: Any) -> tuple[Any, ...]:
        bind = binder(self.variables, parameters[1 : 1 + len(self.variables)])
        return bind, *(x[self.seen] for x in (sites.c, sites.g, sites.w))

    def frozen_arguments(self) -> tuple[Any, ...]:
        sites = self.laplace.graph(self.laplace.parameters)
        failed = sites._replace(w=pt.where(sites.status, np.nan, sites.w))
        return self._engine_arguments(self.laplace.parameters, failed)

    def cases(
        self, draws: Draws, extras: Sequence[Any] = (), **options: Any
    ) -> Iterator[tuple[Any, Any, Any]]:
        evaluated = draws.evaluate([*extras, *self.laplace.parameters], Units(), **options)
        for i, values in zip(options.get("index", range(draws.size)), evaluated, strict=True):
            numbers = values[len(extras) :]
            sites = self.laplace.solve(numbers, draws, draws.describe(i))
            yield self._engine_arguments(numbers, sites), values[: len(extras)], (sites, numbers)

    def random_variable(self, value: Any, X: Any) -> Any:
        shape = self.design.variable_shape(None) if value.ndim > 1 else self.y.shape
        family = self.laplace.family
        own = 1 + len(self.variables)

        def draw(normals: Any, y: Any, *parameters: Any) -> Any:
            bind, fitted = binder(self.variables, parameters[1:own]), None
            if self.has_flat:
                sites = self.laplace.graph(parameters, y)
                arguments = self._engine_arguments(parameters, sites)
                fitted = self.engine.draw(*arguments, normals=normals, count=1)[0]
                fitted = pt.where(sites.status, np.nan, fitted)
            f = apply(self.design.matrix, self.engine.unfold(bind, fitted, normals))
            f = f + self.design.level(self.terms, bind) + parameters[0]
            readings = family.draw(f.reshape(family.shape), parameters[own:]).astype("float64")
            return pt.specify_shape(readings.reshape(shape), shape)

        def density(y: Any, _: Any, *parameters: Any) -> Any:
            return self.laplace.graph(parameters, self.presence.flat(y, value)).density

        offset, *rest = self.parameters[1:]
        y = self.presence.flat(value, value) if self.has_flat else 0.0
        parameters = y, guard(offset, X), *rest
        return make_rv(GMRFRV, (*parameters, *family.parameters), draw, density, lambda *_: shape)
