"""Any sum of effects given readings, as one sparse saddle-point problem."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import pytensor.tensor as pt

from pmde._inputs.limits import check_size
from pmde._model.additive.coupling import Coupling, Uncoupled
from pmde._model.additive.errors import Decorrelation, Decorrelator, RowErrors
from pmde._model.additive.history import History
from pmde._model.additive.network import Network, SaddleSystem, memory_of
from pmde._model.additive.part import entries
from pmde._model.additive.slices import Slices
from pmde._model.additive.targets import EffectRows
from pmde._model.contract import (
    Factor,
    LaplaceStep,
    Parameters,
    Paths,
    PseudoReadings,
    Readings,
    Solver,
    Targets,
)
from pmde._model.field.presence import Presence
from pmde._model.field.sparse import check_loss
from pmde._model.packing import unflatten
from pmde._ops.arrays import Normals, Tensor, join, module, pick, scatter
from pmde._ops.graphs import typical
from pmde._ops.sparse import NOTICEABLE
from pmde._ops.sparse_tensor import SparseTensor, vstack
from pmde._solvers.sparse.least_squares import LOGDET, LOSS, SQUARES
from pmde._solvers.sparse.saddle import Saddle

MOST_EXACT = 5000
_FAILED = (
    "The model has no posterior at these values. A coefficient is impossible, such as a negative "
    "noise or an unstable stationary equation, or exact observations imply one another. Check the "
    "priors and idata, or give sigma a positive value."
)
_REMEDY = (
    "If effects with improper or very wide priors overlap, separate them with centered=True or a "
    "smaller sd; for a field or a PDE, coarsen the domain."
)


def _network(targets: Targets) -> Network:
    return cast(Network, cast(EffectRows, targets).route)


class SaddleValues(NamedTuple):
    """The parameters of a `SaddleSolver`."""

    network: list[Tensor]
    errors: list[Tensor]  # their factor G, if there is one

    @classmethod
    def of(cls, network: Network, errors: RowErrors | None) -> "SaddleValues":
        """Those that the two hold."""
        return cls(network.parameters, [] if errors is None else [errors.G])


class SaddleSolver(Solver):
    """For the fit's `network`. Targets bring their own. Any `errors` take the place of sigma."""

    coupling: Coupling | None = None

    def __init__(
        self, network: Network, readings: Readings, live: bool, errors: RowErrors | None = None
    ) -> None:
        y = readings.y
        self.network = network
        self.errors = errors
        self.shape = y.shape
        sigma = self.flat(readings.sigma) if errors is None else np.ones(y.size)
        A = network.A[np.arange(y.size)]
        is_exact = isinstance(sigma, np.ndarray) and (sigma == 0).any()
        A = A.with_data(typical(A.data, A.columns.shape) if is_exact else np.ones(len(A.columns)))
        offset = self.flat(readings.offset)
        self.presence = Presence(A.matrix(), y.ravel(), sigma, offset, memory_of([network]), live)
        self.seen = self.presence.seen
        self.exact = self.presence.exact
        check_size(
            "y",
            int(self.exact.sum()),
            "exact observations",
            MOST_EXACT,
            "Give sigma a small value.",
        )
        self.present = np.isin(np.arange(y.size), self.seen).reshape(y.shape)
        self._decorrelate = None if errors is None else Decorrelator(errors, self.present)
        # An exact reading is a row too, of any weight. One on the data's scale loses no digits.
        values = y.ravel()[self.seen[self.exact]]
        self.spread = float(np.diff(values).std()) if len(values) > 2 else 0.0
        self.spread = self.spread or float(abs(values).max(initial=0)) or 1.0

    def flat(self, x: Tensor) -> Tensor:
        """What broadcasts against y, for each of its entries."""
        return module(x).broadcast_to(x, self.shape).ravel()

    def prepare(self) -> None:
        """Analyse the fit's system, so that one that is too large is refused at once."""
        zeros = np.zeros(len(self.seen))
        mixing = None
        if self._decorrelate is not None:
            mixing = self._decorrelate(np.eye(self.shape[1])[None])
        SaddleFactor(self, self.network, zeros, zeros, mixing=mixing).system(self.network)

    def coupled(self) -> "SaddleSolver":
        solver = copy(self)
        rows, p = self.shape
        solver.coupling = Coupling(len(self.seen) // p, p)
        zeros = np.zeros(rows * p)
        readings = PseudoReadings(zeros, zeros, np.zeros((rows, p, p)))
        solver.condition(self.network, readings).system(self.network)  # as in `prepare`
        return solver

    @property
    def _seen_rows(self) -> np.ndarray:
        """For a `coupling`, under which a row has all its readings or none."""
        return np.flatnonzero(self.present[:, 0])

    def _values(self, parameters: Parameters) -> SaddleValues:
        return unflatten(SaddleValues.of(self.network, self.errors), parameters)

    def _at(self, parameters: Parameters) -> Network:
        return self.network.at(self._values(parameters).network)

    def _residuals(self, network: Network, readings: Readings) -> Tensor:
        expected = self.flat(readings.offset) + network.level[: self.present.size]
        return self.presence.residual(readings.y.ravel(), expected)

    def condition(self, network: Network, readings: Readings | PseudoReadings) -> "SaddleFactor":
        """`factorise` with no `errors`, for a network whose first outputs are those of the fit."""
        seen = self.seen
        if isinstance(readings, PseudoReadings):
            c, g, w = readings
            level = network.level[: self.present.size]
            if self.coupling is None:
                return SaddleFactor(
                    self, network, pick(c - level, seen), pick(w, seen), pick(g, seen)
                )
            uncoupled = self.coupling(w[self._seen_rows])
            centres = uncoupled.combinations @ pick(c - level, seen)
            slopes = join([pick(g, seen), np.zeros(self.coupling.size - len(seen))])
            return SaddleFactor(self, network, centres, uncoupled.w, slopes, uncoupled=uncoupled)
        y = self._residuals(network, readings)
        sigma = pick(self.flat(readings.sigma), seen) + self.exact * self.spread
        if module(y, sigma) is np and not ((sigma > 0).all() and np.isfinite(y).all()):
            raise ValueError(
                "sigma is not positive, or the mean is not finite. Check the priors and idata; for "
                "exact observations, pass sigma=0 as a number."
            )
        weights = module(sigma).where(sigma > 0, sigma, np.nan) ** -2
        return SaddleFactor(self, network, y, weights, readings=readings)

    def factorise(
        self, parameters: Parameters, readings: Readings | PseudoReadings
    ) -> "SaddleFactor":
        network = self._at(parameters)
        if self._decorrelate is None or isinstance(readings, PseudoReadings):
            return self.condition(network, readings)
        mixing = self._decorrelate(*self._values(parameters).errors)
        y = mixing.W @ self._residuals(network, readings)
        if module(y) is np and not np.isfinite(y).all():
            raise ValueError(
                "chol is singular, or the mean is not finite. Check the priors and idata."
            )
        return SaddleFactor(self, network, y, np.ones(len(self.seen)), None, readings, mixing)

    def integrate(
        self, parameters: Parameters, readings: PseudoReadings, whole: bool
    ) -> LaplaceStep:
        factor = self.factorise(parameters, readings)
        network = factor.network
        found = factor.solution if whole else factor.solve(network)
        mean = network.outputs(found.x[0, : network.size])
        if not whole:
            return LaplaceStep(network.constant - found.report[LOGDET], mean, np.zeros(0))
        if self.coupling is None or factor.uncoupled is None:
            variances = scatter(factor.variances, self.seen, self.present.size)
        else:
            rows, p = self.shape
            blocks = self.coupling.covariances(factor.variances, factor.uncoupled.s)
            places = entries(self._seen_rows, p * p)
            variances = scatter(blocks.ravel(), places, rows * p * p).reshape((rows, p, p))
        return LaplaceStep(factor.log_density(), mean, variances)

    def simulate(self, parameters: Parameters, factor: Factor | None, normals: Normals) -> Tensor:
        network = self._at(parameters)
        flat = np.zeros(0)
        if isinstance(factor, SaddleFactor):
            flat = factor.unknowns(network, normals, 1)[0, network.flat]
        v, possible = network.unfold(normals(len(network.R)), flat)
        outputs = pt.where(possible, network.outputs(v), np.nan).reshape(self.shape)
        if self.errors is None:
            return outputs
        (G,) = self._values(parameters).errors
        return outputs + (G * normals(self.shape[0], 1, self.errors.shape[2])).sum(axis=-1)

    def normals(self, targets: Targets) -> int:
        readings = len(self.seen) if self.coupling is None else self.coupling.size
        return len(_network(targets).R) + readings

    def explain(self, parameters: Parameters) -> None:
        if not np.isfinite(self._at(parameters).constant):
            raise ValueError(_FAILED)

    def guard(self, y: Tensor) -> Tensor:
        return self.presence.guard(y).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class SaddleFactor(Factor):
    """The vectors run over the readings that count. Pseudo-readings have slopes."""

    solver: SaddleSolver
    network: Network
    y: Tensor  # less the level and the offset
    w: Tensor
    g: Tensor | None = None
    readings: Readings | None = None  # unless they are pseudo-readings
    mixing: Decorrelation | None = None  # which y has been through
    uncoupled: Uncoupled | None = None  # whose combinations of the outputs y is of

    def _rows(self, network: Network) -> SparseTensor:
        """What y reads."""
        rows = network.A[self.solver.seen]
        if self.uncoupled is not None:
            return self.uncoupled.combinations.times(rows)
        return rows if self.mixing is None else self.mixing.W.times(rows)

    def system(
        self, network: Network, asked: SparseTensor | None = None
    ) -> tuple[SaddleSystem, Tensor, Tensor]:
        """With its weights and right-hand side. Rows that are `asked` for have no weight."""
        seen = self._rows(network)
        exact = np.flatnonzero(self.solver.exact)
        rows = seen if asked is None else vstack([seen, asked])
        system = network.system((self.solver, asked is None), rows, seen[exact], self.y[exact])
        if self.g is not None:
            pull = seen.moved(0, system.analysis[0].n).back(self.g)
            system = system._replace(loads=system.loads + pull)
        nothing = np.zeros(len(rows) - len(seen))
        weights = join([np.ones(len(network.R)), self.w, nothing])
        return system, weights, join([network.b, self.y, nothing])

    def _checked(self, network: Network, found: Saddle) -> Saddle:
        if module(found.report, network.constant) is np:
            if not np.isfinite(found.report[LOGDET] + network.constant):
                raise ValueError(_FAILED)
            check_loss(found.report[LOSS], "The model's", _REMEDY)
        return found

    def solve(
        self, network: Network, asked: SparseTensor | None = None, whole: bool = False
    ) -> Saddle:
        """The mean, and if `whole` the covariances."""
        system, weights, b = self.system(network, asked)
        return self._checked(network, system.solve(weights, b[None], whole=whole))

    @cached_property
    def solution(self) -> Saddle:
        """That of the fit's own network."""
        return self.solve(self.network, whole=True)

    @staticmethod
    def _variances(found: Saddle, rows: SparseTensor) -> Tensor:
        """Those of the system's last `rows`."""
        products = found.SZ[found.SZ.shape[0] - len(rows.columns) :] * rows.data
        return scatter(products, rows.rows, len(rows))

    @property
    def variances(self) -> Tensor:
        """Those of the outputs that have readings."""
        return self._variances(self.solution, self._rows(self.network))

    def is_possible(self) -> Tensor:
        return abs(self.network.constant) < np.inf

    def log_density(self) -> Tensor:
        network = self.network
        solver = self.solver
        report = self.solution.report
        twice = network.constant - report[LOGDET] - report[SQUARES]
        twice = twice + len(network.flat) * np.log(2 * np.pi)
        if self.mixing is not None:
            twice = twice + 2 * self.mixing.log_determinant
        if self.g is None:
            noisy = pick(self.w, np.flatnonzero(~solver.exact))
            twice = twice + module(noisy).log(noisy).sum() - len(solver.seen) * np.log(2 * np.pi)
        else:
            twice = twice - 2 * (self.g * self.y).sum()
        return module(twice).where(twice < np.inf, twice / 2, -np.inf)

    def _moments(self, network: Network) -> tuple[Tensor, Tensor]:
        """Those of the outputs that follow the fit's."""
        asked = np.arange(self.solver.present.size, len(network.A))
        rows = network.A[asked]
        found = self.solve(network, rows, whole=True)
        mean = network.take(asked).outputs(found.x[0, : network.size])
        variance = self._variances(found, rows)
        variance = module(variance).maximum(variance, 0)
        if module(found.report, network.constant) is pt:
            is_finite = abs(found.report[LOGDET] + network.constant) < np.inf
            is_sound = is_finite & (found.report[LOSS] <= NOTICEABLE)
            mean = pt.where(is_sound, mean, np.nan)
            variance = pt.where(is_sound, variance, np.nan)
        return mean, variance

    def moments(self, targets: Targets) -> tuple[Tensor, Tensor]:
        route = cast(EffectRows, targets).route
        if isinstance(route, History):
            return route.moments(cast(Readings, self.readings), targets.shape)
        networks = route.networks if isinstance(route, Slices) else [_network(targets)]
        means, variances = zip(*map(self._moments, networks), strict=True)
        return join(means).reshape(targets.shape), join(variances).reshape(targets.shape)

    def one_step(self, targets: Targets | None) -> tuple[np.ndarray, np.ndarray]:
        assert self.readings is not None
        return cast(History, cast(EffectRows, targets).route).one_step(self.readings)

    def unknowns(self, network: Network, normals: Normals, count: int) -> Tensor:
        """Draws of the unknowns: the solutions when each row is perturbed by its own error."""
        system, weights, b = self.system(network)
        z = normals(count, len(system.S))
        xp = module(weights, b, system.S.values)
        noise = z / xp.sqrt(xp.where(weights > 0, weights, np.inf))
        if self.g is None or (xp is np and (weights >= 0).all()):
            return self._checked(network, system.solve(weights, b + noise)).x[:, : network.size]
        x = self._checked(network, system.solve(weights, b[None])).x
        x = x + system.solve(xp.maximum(weights, 0), noise, 0 * system.loads).x
        return (x + _for_negative(system, weights, z, memory_of([network])))[:, : network.size]

    def draw(self, targets: Targets, normals: Normals, count: int) -> Paths:
        network = _network(targets)
        size = self.solver.present.size
        outputs = network.outputs(self.unknowns(network, normals, count))
        return Paths(
            outputs[:, size:].reshape(count, *targets.shape), partial(np.copy, outputs[:, :size])
        )

    def path(self, targets: Targets, z: Tensor) -> Tensor:
        network = _network(targets)
        outputs = network.outputs(self.unknowns(network, lambda *_: z[None], 1)[0])
        return outputs[self.solver.present.size :].reshape(targets.shape)

    def _without_each(self) -> tuple[Tensor, Tensor]:
        """`leave_one_out` for independent errors, over the readings that count."""
        solver = self.solver
        found = self.solution
        w = self.w
        xp = module(found.report)
        score = w * found.e[0, len(self.network.R) :]
        share = 1 - w * self.variances
        if len(exact := np.flatnonzero(solver.exact)):  # their multipliers speak for them
            count = len(solver.seen)
            multipliers = slice(-len(exact), None)
            score = xp.where(solver.exact, scatter(-found.x[0, multipliers], exact, count), score)
            shares = scatter(-found.diagonal[multipliers] / w[exact] - 1, exact, count)
            share = xp.where(solver.exact, shares, share)
        return score, xp.where(share > 1e-11, share * w, 0)

    def _without_each_mixed(self, W: SparseTensor) -> tuple[Tensor, Tensor]:
        """`_without_each` for errors whose precision is WᵀW."""
        pulls = W.transposed().times(self._rows(self.network))
        found = self.solve(self.network, pulls, whole=True)
        score = W.back(found.e[0, len(self.network.R) :][: len(W)])
        alone = scatter(W.data**2, W.columns, W.width)
        precision = alone - self._variances(found, pulls)
        return score, module(precision).where(precision > 1e-11 * alone, precision, 0)

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        solver = self.solver
        mixing = self.mixing
        terms = self._without_each() if mixing is None else self._without_each_mixed(mixing.W)
        score, precision = (scatter(x, solver.seen, solver.present.size) for x in terms)
        return score.reshape(solver.shape), precision.reshape(solver.shape)


def _basis(U: SparseTensor, solve_size: int, limit: float) -> np.ndarray:
    """Orthonormal columns whose span holds those of U. Each will take a solve."""
    unknowns = np.unique(U.columns)
    is_narrow = 0 < 2 * len(unknowns) < len(U)
    solves = len(unknowns) if is_narrow else len(U)
    if 32 * solves * solve_size > limit:
        raise MemoryError(
            f"Joint draws take {solves} solves, for the observations where likelihood is convex, "
            "which is past max_memory. Use predict, or sample the effects with prior."
        )
    return np.linalg.qr(U.matrix()[:, unknowns].toarray())[0] if is_narrow else np.eye(len(U))


def _for_negative(system: SaddleSystem, weights: Tensor, z: Tensor, limit: float) -> Tensor:
    """Draws of what the rows of negative weight add to the covariance, by Woodbury's identity."""
    xp = module(weights, system.S.values)
    count = len(system.S)
    rows = join([xp.flatnonzero(weights < 0), np.zeros(1, int)])  # a spare one keeps it non-empty
    roots = join([xp.sqrt(-weights[rows[:-1]]), np.zeros(1)])
    inverses = 1 / xp.where(roots > 0, roots, np.inf)
    if xp is pt:
        basis = pt.eye(rows.shape[0])
        B = pt.eq(rows[:, None], np.arange(count)) * inverses[:, None]
    else:
        basis = _basis(system.S[rows].scaled(roots), count + system.analysis[0].n, limit)
        B = np.zeros((basis.shape[1], count))
        B[:, rows[:-1]] = (basis.T * inverses)[:, :-1]
    found = system.solve(weights, B, 0 * system.loads)
    gram = ((found.e - B)[:, rows] * roots) @ basis
    root = xp.linalg.cholesky(xp.eye(gram.shape[0]) + gram)
    return z[:, rows] @ basis @ xp.linalg.solve(root, found.x)
