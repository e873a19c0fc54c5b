"""One field of a sum: its R and u, its null space, and the constant of its density."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from pmde._domains.domain import Domain
from pmde._domains.grid import Grid
from pmde._equations import cautions, null_spaces
from pmde._equations.growth import runaway
from pmde._equations.lowering import over_nodes
from pmde._equations.monomials import Bind, expand
from pmde._equations.operators import Expression, Stack
from pmde._equations.stencil import Stencil
from pmde._inputs.arrays import is_symbolic
from pmde._inputs.text import applied, describe, infix
from pmde._inputs.types import Matrix, Tensor
from pmde._inputs.values import Value, check_deviation
from pmde._model.field.resolution import Resolution
from pmde._model.sketch import Sketch
from pmde._ops.arrays import apply, join, module, pick, scatter
from pmde._ops.graphs import at_support_point
from pmde._ops.sparse import least_squares
from pmde._solvers import dense
from pmde._solvers.sparse.analysis import Plan, Size, analyse
from pmde._solvers.sparse.least_squares import LOGDET, LOSS, SQUARES

# Setting up may always take this many bytes: a smaller max_memory bounds the factor alone.
_LEAST_ROOM = 1e9

_SINGULAR = (
    "operator is singular on this domain, or too nearly so, and its null space is not a known one. "
    "Pass all of it as null_basis=, add a term such as kappa**2, or change the boundary."
)


def own_data(value: Value) -> Tensor:
    """Bind a value to what the user gave."""
    return value.data


def binder(variables: Sequence[Value], stand_ins: Sequence[Tensor]) -> Bind:
    """Bind each of `variables` to its stand-in, and any other value to its own numbers."""
    table = dict(zip(variables, stand_ins, strict=True))
    return lambda value: table.get(value, value.data)


def selector(nodes: np.ndarray, size: int) -> sparse.csr_array:
    """The rows of the identity at `nodes`."""
    return sparse.csr_array(
        (np.ones(len(nodes)), nodes, np.arange(len(nodes) + 1)), (len(nodes), size)
    )


class ByBlock(Value):
    """A coefficient of shape (block rows, 1 or nodes), for a vector field."""


class DomainEquation:
    """An equation on a domain, as a component. The arguments are those of `Field`.

    With a null space, the solvers see R with one more row for each of its directions, which *pins*
    a node to zero. That changes the determinant by a known factor and nothing else.
    """

    #: Whether it is a further piece of the term before it, as in a rational approximation.
    continues = False
    #: For a Matérn field, the length scale that the cells at its observations must resolve.
    resolution: Resolution | None = None
    #: For a field of a named family, the call that made it. That is printed for its equation.
    family: str | None = None

    def __init__(
        self,
        operator: Expression,
        domain: Domain,
        noise: Value,
        *,
        forcing: Value,
        mean: Value,
        null: str,
        scaled: bool,
        null_basis: Matrix | None,
        solver: str,
        max_memory: float,
        name: str | None,
        p: int = 1,
    ) -> None:
        self.p = p
        self.size = domain.size * p
        self.is_scaled = scaled
        self.domain = domain
        self.name = name
        self.solver = solver
        self.max_memory = max_memory
        self.is_flat = null == "flat"
        self.unscaled = self
        self._operator = operator
        operator = self._lowered = over_nodes(operator, domain)
        stand_ins = Sketch()
        seen = []

        def sketch(value: Value) -> Tensor:
            seen.append(value)
            return stand_ins(value, False)[0]

        self._room = max(max_memory, _LEAST_ROOM)
        self.stencil = Stencil(operator, domain, sketch, self._room, p)
        #: The nodes that no row reaches, if they have rows of their own, which come last.
        self.islands = np.zeros(0, int)
        if scaled and not self.is_flat:
            self.islands = np.setdiff1d(np.arange(self.size), self.stencil.columns)
        if len(self.islands):
            self.stencil.add_identity_rows(self.islands)
        entries = self.stencil.entries(sketch)
        learned = [value for value in dict.fromkeys(seen) if is_symbolic(value.data)]
        self._entries = None if learned else entries
        self._learned = learned
        self._take(noise, forcing, mean)

        if p == 1:
            self.basis, order = null_spaces.known_null_space(self.stencil.monomials, domain)
        else:
            self.basis, order = null_spaces.null_space_by_output(self.stencil.monomials, domain, p)
        is_spline = order > 1 and null_basis is None
        if is_spline and isinstance(domain, Grid):
            cautions.check_default_boundary(operator, domain)
        if null_basis is not None:
            self.basis = null_spaces.read_null_basis(null_basis, self.size, self._room)
        if len(self.islands):
            self.basis = null_spaces.without_nodes(self.basis, self.islands)
        if null_basis is not None:
            null_spaces.check_annihilated(self.stencil.matrix(entries), self.basis)
        self.d = self.basis.shape[1]
        self.pins = null_spaces.pins(self.basis)
        self._scales: Tensor = np.sqrt(self.stencil.masses)
        fault = self._runaway(learned)
        if self._is_singular(self.stencil.typical_entries(sketch) if learned else entries, sketch):
            raise ValueError(f"{_SINGULAR} {fault or self._loose_ends()}".strip())
        if fault:
            cautions.report_runaway(fault, domain)
        has_trend = is_spline and p == 1 and self.d > domain._components().max() + 1
        if has_trend and not self.is_flat and np.prod(self.mean.shape) == 1:
            cautions.warn_of_lost_trend()
        if scaled:
            if learned:
                raise ValueError(
                    "scaled=True needs an operator of plain numbers. Put the variable in noise."
                )
            masses = np.sqrt(self.stencil.masses) * np.ones(self.stencil.shape[0])
            self._scales = masses * self._unit_scales(entries * masses[self.stencil.rows])

    def __repr__(self) -> str:
        sources = [describe(self.forcing.data)] * self.is_forced
        right = infix("+", [*sources, applied(describe(self.noise.data), "w")])
        mean = f", mean {text}" if (text := describe(self.mean.data)) != "0" else ""
        equation = f"{applied(repr(self._operator), 'f')} = {right}"
        if self.family is not None and not self.is_forced:
            equation = self.family
        return f"{equation}{mean} on {self.domain!r}"

    def _take(self, noise: Value, forcing: Value, mean: Value) -> None:
        self.noise = noise
        self.forcing = forcing
        self.mean = mean
        #: The coefficients that are variables.
        self.variables = self._learned + [v for v in (noise, mean, forcing) if is_symbolic(v.data)]
        self._by_row = {value: self._rows_of(value) for value in (noise, forcing)}
        self._check_coefficients()
        self.is_forced = is_symbolic(forcing.data) or bool(forcing.data.any())

    def scaled(self, factor: Value) -> "DomainEquation":
        """The field multiplied by a scalar. Its null space keeps density 1."""
        if factor.over(self.domain._axes).ndim:
            raise ValueError(
                f"{factor.name} has shape {factor.shape}, but that of a field must be a scalar. "
                "For a factor that differs by node, observe the field through a matrix X of "
                "functionals."
            )

        def times(value: Value, by: Tensor) -> Value:
            is_zero = not is_symbolic(value.data) and not value.data.any()
            return value if is_zero else replace(value, data=value.data * by)

        term = copy(self)
        c = factor.data
        term._take(times(self.noise, abs(c)), times(self.forcing, c), times(self.mean, c))
        if self.family is not None:
            term.family = infix("*", [describe(c), self.family])
        return term

    def _rows_of(self, value: Value) -> np.ndarray | None:
        """Which of a value's entries belongs to each row of R."""
        if np.prod(value.shape) == 1:
            return None
        entries = self._operator_rows_of(value)
        if not len(self.islands):
            return entries
        is_by_output = isinstance(value, ByBlock) and value.shape[1] == 1
        if value is self.noise and not is_by_output:
            raise ValueError(
                f"noise has shape {value.shape}, but scaled=True gives each node that has no "
                "neighbour the variance noise². Give a scalar, and put the differences into the "
                "edges' weights or the operator."
            )
        # An island follows the first row that holds its output.
        outputs = self.stencil.columns[: -len(self.islands)] % self.p
        firsts = self.stencil.rows[[np.argmax(outputs == output) for output in range(self.p)]]
        return np.append(entries, entries[firsts[self.islands % self.p]])

    def _operator_rows_of(self, value: Value) -> np.ndarray:
        exists = self.stencil.exists
        size = np.prod(value.shape)
        height = self.stencil.shape[0] - len(self.islands)
        if isinstance(value, ByBlock):
            return self._by_block(value)
        by_node = value.shape in [(size,), self.domain.shape]
        if by_node and all(len(block) in (0, size) for block in exists):
            return np.concatenate([np.flatnonzero(block) for block in exists])
        if value.shape != (height,):
            raise ValueError(
                f"{value.name} has shape {value.shape}. Give a scalar, one value for each node, or "
                f"one for each of the operator's {height} rows."
            )
        return np.arange(size)

    def _by_block(self, value: Value) -> np.ndarray:
        """`_rows_of` a value of shape (block rows, 1 or nodes)."""
        rows = cast(Stack, self._lowered).blocks
        width = value.shape[1]
        counts = [len(expand(row, self.domain, own_data)) for row in rows]
        pairs = list(zip(np.repeat(np.arange(len(rows)), counts), self.stencil.exists, strict=True))
        if width > 1 and any(len(exists) not in (0, width) for _, exists in pairs):
            raise ValueError(
                f"{value.name} differs by node, but not all rows are at nodes. Give scalars."
            )
        return np.concatenate([i * width + np.flatnonzero(exists) % width for i, exists in pairs])

    def _check_coefficients(self) -> None:
        check_deviation(self.noise)
        if not is_symbolic(self.noise.data) and not self.noise.data.all():
            raise ValueError("noise is 0, which leaves a field no density. Give a positive value.")
        if self.mean.shape not in [(), (1,), (self.size,), self.domain.shape]:
            raise ValueError(
                f"mean has shape {self.mean.shape}. Give a scalar or one value for each node; for "
                "a term that varies by row of the data, use offset."
            )

    def _runaway(self, learned: list[Value]) -> str | None:
        """What `runaway` finds, with variables where a sampler would start."""
        if not isinstance(self.domain, Grid) or self.p > 1 or len(self.stencil.monomials) > 1:
            return None
        starts = {}
        for value in learned:
            if (start := at_support_point(value.data)) is None:
                return None
            starts[value] = start

        def typical(value: Value) -> np.ndarray:
            return starts.get(value, value.data)

        return runaway(self.stencil.blocks(typical)[0], self.domain, typical)

    def _loose_ends(self) -> str:
        """The cause of a singular operator, if that is the rows that free boundaries drop."""
        grid = self.domain
        if not grid._boundaries or self.stencil.shape[0] + self.d >= self.size:
            return ""
        free = [name for name, b in zip(grid._coords, grid._boundaries, strict=True) if b == "free"]
        return bool(free) * (
            f"The boundary 'free' drops the rows at the ends of {free}, so nothing fixes the field "
            "there. An axis has no initial condition, even if it is time."
        )

    def _is_singular(self, entries: np.ndarray, sketch: Bind) -> bool:
        stencil = self.stencil
        if stencil.shape[0] + self.d < self.size:
            return True
        if self.is_diagonal:
            # Each eigenvalue is a sum, which is zero if it is below the rounding of its terms.
            zero = stencil.spectrum(sketch) <= 1e-28 * stencil.spectrum(sketch, absolute=True)
            return bool(zero.sum() != self.d)
        s, b = self.pinned(entries, np.zeros(stencil.shape[0]))
        return not least_squares(self.plan, s, b[None], t=s).report[LOSS] < 0.01

    def _unit_scales(self, entries: np.ndarray) -> np.ndarray:
        """The factor on each row that gives each component's variances a geometric mean of 1."""
        R = self.stencil.matrix(entries)
        V = self.basis
        n = self.size
        if (needed := 16 * self.d * (R.shape[0] + 4 * n)) > self._room:
            raise MemoryError(
                f"scaled=True would take {needed / 1e9:.2g} GB for {self.d} null directions, and "
                f"max_memory is {self.max_memory / 1e9:.2g} GB. Leave lone nodes out of the graph, "
                "or raise max_memory."
            )
        pattern = sparse.vstack([self.pattern, sparse.eye_array(n)], format="csr")
        s = np.append(self.pinned(entries, np.zeros(R.shape[0]))[0], np.zeros(n))
        t = np.append(np.zeros(len(s) - n), np.ones(n))
        plan = self.analyse(pattern)
        loads = V.T.toarray() if self.d else np.zeros((1, n))
        solution = least_squares(
            plan, s, np.zeros((len(loads), pattern.shape[0])), t=t, loads=loads
        )
        # The diagonal of (I − VVᵀ)Z(I − VVᵀ).
        ZV = solution.x.T
        V = loads.T
        variances = solution.TZ[-n:] + (V * (V @ (V.T @ ZV) - 2 * ZV)).sum(axis=1)
        owner = connected_components(abs(R.T) @ abs(R), directed=False)[1]
        varies = variances > 1e-12 * solution.TZ[-n:]
        counts = np.maximum(np.bincount(owner, varies), 1)
        logs = np.bincount(owner, np.log(np.where(varies, variances, 1))) / counts
        scales = np.ones(R.shape[0])
        scales[self.stencil.rows] = np.exp(logs / 2)[owner[self.stencil.columns]]
        return scales

    @property
    def is_white(self) -> bool:
        """Whether the nodes are independent."""
        return np.array_equal(self.stencil.rows, self.stencil.columns)

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether `spectrum` exists, with any null space at its first entry."""
        constant = self.d == 0 or (self.d == 1 and np.ptp(self.basis.toarray()) < 1e-12)
        return self.stencil.is_diagonal and constant and self._by_row[self.noise] is None

    @cached_property
    def pattern(self) -> sparse.csr_array:
        """The pattern of R and the pins."""
        R = self.stencil.matrix(np.ones(len(self.stencil.rows)))
        return sparse.vstack([R, selector(self.pins, self.size)], format="csr")

    def analyse(self, pattern: sparse.csr_array) -> tuple[Size, Plan]:
        """Plan a factorisation with this term's solver."""
        widest = {"banded": pattern.shape[1], "supernodal": 0}.get(
            self.solver, self.domain._widest_band
        )
        return analyse(pattern, widest, self.max_memory)

    @cached_property
    def plan(self) -> tuple[Size, Plan]:
        """The plan for `pattern`."""
        return self.analyse(self.pattern)

    def pinned(self, entries: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The entries on `pattern` and the right-hand side. Tensor weight will do for the pins."""
        if not self.d:
            return entries, u
        weights = pin_weight(entries) * np.ones(self.d)
        zeros = 0 * u[..., np.zeros(self.d, int)]
        return join([entries, weights]), join([u, zeros])

    def rows(self, bind: Bind, *, with_noise: bool = True) -> tuple[Tensor, Tensor]:
        """R's entries and u; without `with_noise`, as if a scalar `noise` were 1."""

        def by_row(value: Value) -> Tensor:
            index = self._by_row[value]
            return bind(value).sum() if index is None else bind(value).ravel()[index]

        entries = self.stencil.entries(bind) if self._entries is None else self._entries
        scale = self._scales
        if with_noise or self._by_row[self.noise] is not None:
            scale = scale / by_row(self.noise)
        takes_forcing = np.ones(self.stencil.shape[0])
        takes_forcing[len(takes_forcing) - len(self.islands) :] = 0
        u = scale * by_row(self.forcing) * takes_forcing
        by_entry = pick(scale, self.stencil.rows) if getattr(scale, "ndim", 0) else scale
        return entries * by_entry, u

    def dense_factor(self, R: sparse.csr_array, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`dense.triangle`, with pins for this term's null space."""
        return dense.triangle(R.toarray(), u, pin_weight(R.data) * self.basis.T.toarray())

    def spectrum(self, bind: Bind) -> Tensor:
        """The eigenvalues of RᵀR."""
        return self.stencil.spectrum(bind) * np.mean(self._scales**2) / bind(self.noise).sum() ** 2

    @cached_property
    def _fixed_report(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._report(own_data)

    def _report(self, bind: Bind) -> tuple[Tensor, Tensor, Tensor]:
        entries, u = self.rows(bind, with_noise=False)
        s, b = self.pinned(entries, u)
        report = least_squares(self.plan, s, b[None], t=s).report
        return report[LOGDET] - self.pin_constant(entries), report[SQUARES], report[LOSS]

    def pin_constant(self, entries: Tensor) -> Tensor:
        """What the pins add to log pdet RᵀR."""
        if not self.d:
            return np.zeros(())
        pivots = splu(sparse.csc_array(self.basis[self.pins])).U.diagonal()
        return 2 * (self.d * module(entries).log(pin_weight(entries)) + np.log(abs(pivots)).sum())

    def constant(self, bind: Bind) -> tuple[Tensor, Tensor]:
        """log pdet RᵀR + min ‖Rf − u‖², or −inf if that fails, and its rounding error."""
        solvable = not self.is_forced or (self.d == 0 and len(self.stencil.monomials) == 1)
        if self.is_diagonal and solvable:
            eigenvalues = self.spectrum(bind)[self.d :]
            return module(eigenvalues).log(eigenvalues).sum(), 0.0
        scalar = self._by_row[self.noise] is None
        fixed = set(self.variables) <= {self.mean, self.noise if scalar else None}
        logdet, squares, loss = self._fixed_report if fixed else self._report(bind)
        noise = bind(self.noise).sum() if scalar else 1.0
        xp = module(noise, logdet)
        total = logdet - (self.size - self.d) * xp.log(noise**2) + squares / noise**2
        return xp.where(loss < 1, total, -np.inf), loss

    def is_possible(self, bind: Bind) -> Tensor:
        """Whether `noise` is positive."""
        return (bind(self.noise) > 0).all()

    def is_solvable(self, bind: Bind) -> Tensor:
        """Whether `noise` is positive and R has no null space but the known one."""
        if self.is_diagonal:
            return self.is_possible(bind) & (self.spectrum(bind)[self.d :] > 0).all()
        if self._entries is not None:
            return self.is_possible(bind)
        return self.is_possible(bind) & self.unfold(bind, 0.0)[1]

    def centred(self, f: Tensor) -> Tensor:
        """`f` less its part in the null space."""
        return f - apply(self.basis, apply(self.basis.T, f)) if self.d else f

    def unfold(self, bind: Bind, z: Tensor | float) -> tuple[Tensor, Tensor]:
        """R⁺(u + z), which is a draw if z is standard normal, and whether the solve worked."""
        entries, u = self.rows(bind, with_noise=False)
        noise = bind(self.noise).sum() if self._by_row[self.noise] is None else 1.0
        s, b = self.pinned(entries, u + noise * z)
        solution = least_squares(self.plan, s, b if b.ndim > 1 else b[None], kept=True)
        return self.centred(solution.x if b.ndim > 1 else solution.x[0]), solution.report[LOSS] < 1

    def log_density(self, bind: Bind, f: Tensor) -> Tensor:
        """The log density of the values `f`, without `mean`; 1 along the null space."""
        entries, u = self.rows(bind)
        stencil = self.stencil
        rank = self.size - self.d
        residual = scatter(entries * f[..., stencil.columns], stencil.rows, stencil.shape[0]) - u
        density = 0.5 * (self.constant(bind)[0] - (residual**2).sum(-1) - rank * np.log(2 * np.pi))
        return module(density).where(self.is_possible(bind), density, -np.inf)


def pin_weight(entries: Tensor) -> Tensor:
    """A weight on the scale of R's entries."""
    return (entries**2).mean() ** 0.5
