"""A field with constant coefficients on a periodic grid, read at every cell or at a few.

Its covariance is diagonal after a Hartley transform. Complete data keep it so; few data take the
kernel's route, on a matrix of their own size. The constant mode is then handled apart, as a
regression coefficient: its variance may be infinite, or large enough to swamp the rest.

The methods are those of `SparseEngine`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import linalg, sparse

from pmde._equations.domains import Grid
from pmde._fields.term import Bind, FieldTerm
from pmde._ops.arrays import join, module
from pmde._ops.sparse import hartley

FEW, MOST = 200, 2000  # the readings up to which this route is chosen, and allowed


def fourier_engine(
    terms: tuple[FieldTerm, ...], A: sparse.csr_array, one_sigma: bool, exact: np.ndarray
) -> "Complete | Few | None":
    """The engine for these readings, if the terms' `solver` and the problem allow one."""
    term, domain, (rows, n) = terms[0], terms[0].domain, A.shape
    forced = any(term.solver == "fourier" for term in terms)
    periodic = isinstance(domain, Grid) and set(domain._boundaries) == {"periodic"}
    simple = len(terms) == 1 and periodic and term.is_diagonal and not term.is_forced
    on_nodes = (np.diff(A.indptr) == 1).all() and (A.data == 1).all()
    distinct = len(np.unique(A.indices)) == rows
    if (
        simple
        and on_nodes
        and rows
        and (forced or term.solver == "auto")
        and (distinct or not exact.any())
    ):
        if rows == n and distinct and one_sigma and (term.is_flat or not term.d or not exact.any()):
            return Complete(term, A.indices)
        if rows < n and rows <= (MOST if forced else min(FEW, n // 8)):
            return Few(term, A.indices)
    if forced:
        raise ValueError(
            "solver='fourier' needs one field with constant coefficients and no forcing, on a "
            f"periodic grid, read at cell centres: at all with one sigma, or at up to {MOST}. "
            "Leave solver out."
        )
    return None


class _Fourier:
    def __init__(self, term: FieldTerm, nodes: np.ndarray) -> None:
        self.term, self.nodes, self.n = term, nodes, term.domain.size
        self.flat, self.zero = term.d > 0 and term.is_flat, term.d > 0 and not term.is_flat

    def _transform(self, x: Any) -> Any:
        return hartley(self.term.domain.shape, x)

    def _variances(self, bind: Bind) -> tuple[Any, Any]:
        """The modes' variances, with 0 for the constant one, and then that one's precision."""
        spectrum = self.term.spectrum(bind)
        return join([np.zeros(1), 1 / spectrum[1:]]), spectrum[0]

    def _lags(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        shape = self.term.domain.shape
        steps = [i - j for i, j in zip(*(np.unravel_index(x, shape) for x in (a, b)), strict=True)]
        return np.ravel_multi_index(steps, shape, mode="wrap")

    def _stationary_variance(self, T: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the modes' variances to those of T times the field."""
        lengths = np.diff(T.indptr)
        wide, owner = np.flatnonzero(lengths > 8), np.repeat(np.arange(len(lengths)), lengths)
        members = sparse.csr_array(
            (lengths[owner] <= 8, (owner, np.arange(T.nnz))), (len(lengths), T.nnz)
        )
        a, b = (members.T @ members).nonzero()
        lags, weights = self._lags(T.indices[a], T.indices[b]), T.data[a] * T.data[b]

        def evaluate(variances: np.ndarray) -> np.ndarray:
            kernel = self._transform(variances) / self.n**0.5
            result = np.bincount(owner[a], weights * kernel[lags], len(lengths)).astype(float)
            for row in wide:
                result[row] = variances @ self._transform(T[[row]].toarray()[0]) ** 2
            return result

        return evaluate

    def _level(self, bind: Bind, y: Any, sigma: Any) -> tuple[Any, Any]:
        """The posterior mean and sd of a flat constant mode."""
        raise NotImplementedError

    def replicate(self, bind: Bind, y: Any, sigma: Any, normals: Callable[..., Any]) -> Any:
        """A new draw of the values, with a flat level from its posterior."""
        variances, precision = self._variances(bind)
        centre, sd = (
            self._level(bind, y, sigma) if self.flat else (0, 0 if self.zero else precision**-0.5)
        )
        z = normals(self.n)
        return self._transform(variances**0.5 * z) + (centre + sd * z[0]) / self.n**0.5


class Complete(_Fourier):
    """Every cell is read once, with one `sigma`."""

    def _modes(self, bind: Bind, y: Any, sigma: Any) -> tuple[Any, Any, Any]:
        """The readings' modes, their precisions, and the share of each that is signal."""
        spectrum, error = self.term.spectrum(bind), sigma[0] ** 2
        share = 1 / (1 + spectrum * error)
        precisions = spectrum * share
        if self.zero:
            share = join([np.zeros(1), share[1:]])
            precisions = join([1 / error[None], precisions[1:]])
        return self._transform(y[np.argsort(self.nodes)]), precisions, share

    def _level(self, bind: Bind, y: Any, sigma: Any) -> tuple[Any, Any]:
        return y.sum() / self.n**0.5, sigma[0]

    def density(self, bind: Bind, y: Any, sigma: Any) -> Any:
        """The log density of the readings."""
        modes, precisions, _ = (x[int(self.flat) :] for x in self._modes(bind, y, sigma))
        return (
            0.5 * (module(precisions).log(precisions / (2 * np.pi)) - precisions * modes**2).sum()
        )

    def moments(self, T: sparse.csr_array) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """A function that gives the mean and variance of T times the field."""
        variance = self._stationary_variance(T)

        def evaluate(bind: Bind, y: Any, sigma: Any) -> tuple[np.ndarray, np.ndarray]:
            modes, _, share = self._modes(bind, y, sigma)
            return T @ self._transform(share * modes), np.maximum(
                variance(share * sigma[0] ** 2), 0
            )

        return evaluate

    def draw(self, bind: Bind, y: Any, sigma: Any, normals: Callable[..., Any], count: int) -> Any:
        """Numeric draws of the field."""
        modes, _, share = self._modes(bind, y, sigma)
        draws = share * modes + share**0.5 * sigma[0] * normals(count, self.n)
        return np.array([self._transform(draw) for draw in draws])

    def leave_one_out(self, bind: Bind, y: Any, sigma: Any) -> tuple[np.ndarray, np.ndarray]:
        """Σ⁻¹y and the diagonal of Σ⁻¹."""
        modes, precisions, _ = self._modes(bind, y, sigma)
        return self._transform(precisions * modes)[self.nodes], np.full(self.n, precisions.mean())


def _whiten(L: Any, x: Any) -> Any:
    solver = linalg if module(L, x) is np else pt.linalg
    return solver.solve_triangular(L, x, lower=True)


class Few(_Fourier):
    """A few cells are read."""

    def _factor(self, bind: Bind, sigma: Any) -> tuple[Any, ...]:
        """The kernel, the readings' Cholesky factor, and the constant mode's whitened column and
        its posterior variance."""
        variances, precision = self._variances(bind)
        kernel, rows = self._transform(variances) / self.n**0.5, len(self.nodes)
        K = kernel[self._lags(self.nodes[:, None], self.nodes)] + sigma**2 * np.eye(rows)
        try:
            L = module(K).linalg.cholesky(K)
        except np.linalg.LinAlgError as error:
            raise ValueError(
                "The readings' covariance is singular to working precision. Raise sigma."
            ) from error
        level = _whiten(L, np.full(rows, self.n**-0.5))
        return kernel, L, level, 0.0 if self.zero else 1 / (level @ level + precision)

    def _level(self, bind: Bind, y: Any, sigma: Any) -> tuple[Any, Any]:
        _, L, level, variance = self._factor(bind, sigma)
        return variance * (level @ _whiten(L, y)), variance**0.5

    def density(self, bind: Bind, y: Any, sigma: Any) -> Any:
        """The log density of the readings."""
        _, L, level, variance = self._factor(bind, sigma)
        white, xp, precision = _whiten(L, y), module(L), self._variances(bind)[1]
        estimate = variance * (level @ white)
        squares = ((white - estimate * level) ** 2).sum() + precision * estimate**2
        logs = 2 * xp.log(xp.diagonal(L)).sum() + len(self.nodes) * np.log(2 * np.pi)
        if not self.zero:
            logs = logs - xp.log(variance * (2 * np.pi if self.flat else precision))
        return -0.5 * (squares + logs)

    def _inverse(self, factor: tuple[Any, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Σ⁻¹, and the weights of the readings in the constant mode's estimate."""
        _, L, level, variance = factor
        root = _whiten(L, np.eye(len(L)))
        along = level @ root
        return root.T @ root - variance * np.outer(along, along), variance * along

    def _smoother(self, bind: Bind, factor: tuple[Any, ...]) -> Callable[[np.ndarray], np.ndarray]:
        """A function from readings to the field's posterior mean."""
        variances, (inverse, weights) = self._variances(bind)[0], self._inverse(factor)

        def mean(y: np.ndarray) -> np.ndarray:
            spikes = self._transform(np.bincount(self.nodes, inverse @ y, self.n))
            return self._transform(variances * spikes) + weights @ y / self.n**0.5

        return mean

    def moments(self, T: sparse.csr_array) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """A function that gives the mean and variance of T times the field."""
        prior, constant = self._stationary_variance(T), T.sum(axis=1) / self.n**0.5

        def evaluate(bind: Bind, y: Any, sigma: Any) -> tuple[np.ndarray, np.ndarray]:
            kernel, L, level, spread = factor = self._factor(bind, sigma)
            variance = prior(self._variances(bind)[0])
            for start in range(0, T.shape[0], 4096):
                part, rows = T[start : start + 4096], slice(start, start + 4096)
                used = np.unique(part.indices)
                cross = _whiten(
                    L, (part[:, used] @ kernel[self._lags(used[:, None], self.nodes)]).T
                )
                variance[rows] += spread * (constant[rows] - level @ cross) ** 2 - (cross**2).sum(0)
            return T @ self._smoother(bind, factor)(y), np.maximum(variance, 0)

        return evaluate

    def draw(self, bind: Bind, y: Any, sigma: Any, normals: Callable[..., Any], count: int) -> Any:
        """Numeric draws of the field: prior draws, corrected by the mean given their residuals."""
        variances, precision = self._variances(bind)
        mean = self._smoother(bind, self._factor(bind, sigma))
        variances[0] = 0.0 if self.term.d else 1 / precision
        draws = np.array([self._transform(z) for z in variances**0.5 * normals(count, self.n)])
        residuals = y - draws[:, self.nodes] - sigma * normals(count, len(y))
        return draws + np.array([mean(residual) for residual in residuals])

    def leave_one_out(self, bind: Bind, y: Any, sigma: Any) -> tuple[np.ndarray, np.ndarray]:
        """Σ⁻¹y and the diagonal of Σ⁻¹."""
        inverse = self._inverse(self._factor(bind, sigma))[0]
        return inverse @ y, np.diag(inverse) * (len(y) > self.flat)
