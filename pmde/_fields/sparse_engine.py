"""Fields given Gaussian readings, as one sparse least-squares problem.

The unknowns are the terms' values, one term after another. The sparse rows are each term's R, any
pins, and the readings over their errors. What would fill the factor goes into dense rows: exact
readings, wide functionals, the constraints of ``null="zero"``, and the undoing of the pins.

Methods take `y` less its mean and offset, and `sigma`, as vectors over the readings present.
"""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pmde._equations.null_spaces import has_full_rank
from pmde._fields.term import Bind, FieldTerm, pin_weight, selector
from pmde._ops.arrays import join, module
from pmde._ops.sparse import Solution, least_squares
from pmde._solvers.sparse.least_squares import LOGDET, LOSS, SQUARES

WIDE = 64  # a functional of more nodes than this is a dense row
MOST_DENSE = 1000
NOTICEABLE = 1e-4  # a rounding error in the log density that is worth a warning


class Rows(NamedTuple):
    """One problem for `least_squares`."""

    s: Any
    b: Any
    tau: Any
    g: Any
    pins: Any  # the log determinant that the pins add
    weights: Any = None
    loads: Any = None
    errors: Any = None  # the sds that divide the readings' sparse rows


def spread(matrix: sparse.csr_array, count: int, chosen: Any = None) -> sparse.csr_array:
    """A matrix on one field's nodes, as one on the sum of the `chosen` among `count` fields."""
    blank = sparse.csr_array(matrix.shape)
    parts = [matrix if chosen is None or i in chosen else blank for i in range(count)]
    return sparse.hstack(parts, format="csr")


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """`matrix` with rows of length 1, or 0."""
    lengths = np.sqrt((matrix**2).sum(axis=1))
    return sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ matrix


def check_loss(loss: float) -> None:
    """Refuse a failed solve, and warn of an inaccurate one."""
    remedy = "Coarsen the domain, lower the order or the range, or use the intrinsic operator."
    if not loss < 1:
        raise ValueError(f"The field's precision is singular to working precision. {remedy}")
    if loss > NOTICEABLE:
        warnings.warn(
            f"The field's precision is ill-conditioned: results may be off by {loss:.0e}. {remedy}",
            RuntimeWarning,
            stacklevel=2,
        )


class SparseEngine:
    """`A` reads one field's nodes, and `exact` marks its rows that have no error."""

    widest: float = WIDE

    def __init__(
        self, terms: tuple[FieldTerm, ...], A: sparse.csr_array, exact: np.ndarray
    ) -> None:
        self.terms, n, count = terms, terms[0].domain.size, len(terms)
        self.lead = next((term for term in terms if term.solver != "auto"), terms[0])
        wide = np.diff(A.indptr) > self.widest
        A, self.rows = spread(A, count), A.shape[0]
        self.near, self.far = np.flatnonzero(~wide), np.flatnonzero(wide | exact)
        self.exact, self.A = exact, A[self.near]
        self.pinned = [t.d > 0 and bool(wide.any() or not t.is_flat) for t in terms]
        size = len(self.far) + sum(
            t.d * (p + (not t.is_flat)) for t, p in zip(terms, self.pinned, strict=True)
        )
        if size > MOST_DENSE or 24 * size * A.shape[1] > self.lead.max_memory:
            raise ValueError(
                f"The exact readings, functionals of over {WIDE} nodes and constraints make "
                f"{size} dense rows. The limit is {MOST_DENSE}, at 24 bytes a node within "
                "max_memory. Give the readings a small sigma, or use null='flat'."
            )
        dense, fixed = [A[self.far]], [A[np.flatnonzero(exact)]]
        for i, (term, pinned) in enumerate(zip(terms, self.pinned, strict=True)):
            dense += [spread(selector(term.pins, n), count, [i])] * pinned
            if not term.is_flat:
                dense.append(spread(sparse.csr_array(term.basis.T), count, [i]))
                fixed.append(dense[-1])
        if not has_full_rank(unit_rows(sparse.vstack(fixed, format="csr")).T):
            raise ValueError(
                "With sigma 0, some readings of y repeat or imply one another or what null='zero' "
                "says. Drop one, pass null='flat', or give sigma a positive value."
            )
        self.G = sparse.vstack(dense).toarray()
        blocks = [
            t.pattern[: t.stencil.shape[0] + t.d * p]
            for t, p in zip(terms, self.pinned, strict=True)
        ]
        self.pattern = sparse.vstack([sparse.block_diag(blocks, "csr"), self.A], format="csr")
        random = [
            np.arange(b.shape[0]) < t.stencil.shape[0] for t, b in zip(terms, blocks, strict=True)
        ]
        self.random = np.concatenate([*random, ~exact[self.near]])
        #: The standard normals that a draw takes.
        self.normals = len(self.random) + len(self.G)

    @cached_property
    def plan(self) -> Any:
        """The plan for `pattern`."""
        return self.lead.analyse(self.pattern)

    def _prior(self, bind: Bind) -> tuple[list[Any], list[Any], list[Any], Any]:
        """The terms' parts of S's entries, b and τ, and the pins' log determinant."""
        s, b, tau, pins = [], [], [], 0.0
        for term, pinned in zip(self.terms, self.pinned, strict=True):
            entries, u = term.rows(bind)
            if pinned:
                weight = pin_weight(entries)
                entries, u = term.pinned(entries, u)
                tau.append(-np.ones(term.d) / weight**2)
                pins = pins + 2 * term.d * module(weight).log(weight)
            tau += [np.zeros(term.d)] * (not term.is_flat)
            s.append(entries)
            b.append(u)
        return s, b, tau, pins

    def _assemble(self, bind: Bind, *data: Any) -> Rows:
        (s, b, tau, pins), (y, sigma) = self._prior(bind), data
        # An exact reading is a dense row. As its residual is zero, it may be a sparse one too, with
        # any weight, and so it pins a flat direction.
        errors, exact = sigma[self.near], self.exact[self.near]
        if exact.any():
            errors = errors + exact * np.sqrt((self.A**2).sum(axis=1)) / pin_weight(s[0])
        s.append(self.A.data / errors[self.A.tocoo().row])
        g = join([y[self.far], np.zeros(len(self.G) - len(self.far))])
        b, tau = [*b, y[self.near] / errors], [sigma[self.far] ** 2, *tau]
        return Rows(join(s), join(b), join(tau), g, pins, errors=errors)

    def _solve(self, rows: Rows, plan: Any = None, **options: Any) -> Solution:
        """Solve for `rows`, whose b and g may hold several problems."""
        B, g = (x if x.ndim > 1 else x[None] for x in (rows.b, rows.g))
        options = {"weights": rows.weights, "loads": rows.loads, **options}
        dense = (self.G, rows.tau, g) if len(self.G) else None
        solution = least_squares(plan or self.plan, rows.s, B, dense=dense, **options)
        if isinstance(solution.report, np.ndarray):
            check_loss(solution.report[LOSS])
        return solution

    def _constant(self, bind: Bind) -> Any:
        """Twice the log of the prior's normalising constant, less that of a Gaussian integral."""
        total = sum(term.d for term in self.terms if term.is_flat) * np.log(2 * np.pi)
        for term in self.terms:
            constant, loss = term.constant(bind)
            total = total + constant
            if module(loss) is np:
                check_loss(loss)
        return total

    def density(self, bind: Bind, y: Any, sigma: Any) -> Any:
        """The log density of the readings, as a number or a variable."""
        rows = self._assemble(bind, y, sigma)
        report = self._solve(rows, t=rows.s).report
        logs = module(sigma).log(sigma[self.near[~self.exact[self.near]]]).sum()
        total = self._constant(bind) - report[LOGDET] - report[SQUARES] - rows.pins
        return 0.5 * (total - self.rows * np.log(2 * np.pi)) - logs

    def draw(self, bind: Bind, *data: Any, normals: Callable[..., Any], count: int) -> Any:
        """Draws of all the unknowns, (count, unknowns): the solution with every row perturbed."""
        rows, z = self._assemble(bind, *data), normals(count, self.normals)
        sd = join([data[1][self.far], np.zeros(len(self.G) - len(self.far))])
        b = rows.b + self.random * z[:, : len(self.random)]
        return self._solve(rows._replace(b=b, g=rows.g + sd * z[:, len(self.random) :])).x

    def moments(self, T: sparse.csr_array) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """A function of `bind` and the data: the mean and variance of T times the unknowns."""
        wide = np.diff(T.indptr) > WIDE * len(self.terms)
        narrow, loads = T[np.flatnonzero(~wide)], T[np.flatnonzero(wide)]
        # T's rows join S with no weight, so that the factor's pattern holds their covariances.
        plan = self.lead.analyse(sparse.vstack([self.pattern, narrow], format="csr"))
        t = np.append(np.zeros(self.pattern.nnz), narrow.data)
        owner = np.repeat(np.arange(narrow.shape[0]), np.diff(narrow.indptr))

        def evaluate(bind: Bind, *data: Any) -> tuple[np.ndarray, np.ndarray]:
            rows = self._assemble(bind, *data)
            s, b = np.pad(rows.s, (0, narrow.nnz)), np.pad(rows.b, (0, narrow.shape[0]))
            rows = rows._replace(s=s, b=b)
            solution, variance = self._solve(rows, plan, t=t), np.empty(len(wide))
            products = solution.TZ[self.pattern.nnz :] * narrow.data
            variance[~wide] = np.bincount(owner, products, narrow.shape[0])
            for start in range(0, loads.shape[0], 64):
                part = loads[start : start + 64].toarray()
                b, g = (np.zeros((len(part), len(x))) for x in (rows.b, rows.g))
                x = self._solve(rows._replace(b=b, g=g), plan, loads=part).x
                variance[np.flatnonzero(wide)[start : start + 64]] = (x * part).sum(axis=1)
            return T @ solution.x[0], np.maximum(variance, 0)

        return evaluate

    def leave_one_out(self, bind: Bind, y: Any, sigma: Any) -> tuple[np.ndarray, np.ndarray]:
        """Σ⁻¹y and the diagonal of Σ⁻¹, for the readings' covariance Σ."""
        rows, near, far = self._assemble(bind, y, sigma), self.near, self.far
        s, b, weights, solution = rows.s, rows.b, 1 / rows.errors, self._solve(rows, t=rows.s)
        owner = np.repeat(np.arange(len(near)), np.diff(self.A.indptr))
        leverage = np.bincount(owner, (solution.TZ * s)[len(s) - len(owner) :], len(near))
        score, precision, doubled = np.zeros((3, self.rows))
        score[near], doubled[near] = solution.e[0, len(b) - len(near) :] * weights, weights**2
        precision[near] = np.where(leverage < 1 - 1e-11, 1 - leverage, 0) * weights**2
        score[far], whole = solution.alpha[0, : len(far)], solution.diagonal[: len(far)]
        precision[far] = np.where(whole - doubled[far] > 1e-11 * whole, whole - doubled[far], 0)
        return score, precision

    def replicate(self, bind: Bind, y: Any, sigma: Any, normals: Callable[..., Any]) -> Any:
        """A new draw of the sum's values, with any flat directions from their posterior."""
        flat = any(term.is_flat and term.d for term in self.terms)
        fitted = self.draw(bind, y, sigma, normals=normals, count=1)[0] if flat else None
        return self.unfold(bind, fitted, normals)

    def unfold(self, bind: Bind, fitted: Any, normals: Callable[..., Any]) -> Any:
        """A new draw of the sum's values, with the flat directions of the unknowns `fitted`."""
        n, total = self.terms[0].domain.size, 0.0
        for i, term in enumerate(self.terms):
            f, solved = term.unfold(bind, normals(term.stencil.shape[0]))
            total = total + module(f).where(solved, f, np.nan)
            if term.is_flat and term.d:
                own = fitted[i * n : (i + 1) * n]
                total = total + own - term.centred(own)
        return total
