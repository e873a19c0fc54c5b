"""The search for a mode, around dense algebra."""

import numpy as np
import pytest

from pmde._solvers.newton.search import FOUND, searcher


@pytest.mark.parametrize("level", [-2, 1, 15])
@pytest.mark.parametrize("sd", [1e-3, 1, 30])
def test_a_factor_that_serves_again_finds_the_same_mode(level, sd):
    rng, x = np.random.default_rng(0), np.arange(40)
    K, factors = sd**2 * np.exp(-abs(x - x[:, None]) / 5), []
    y = rng.poisson(np.exp(level + min(sd, 1) * np.sin(x))).astype(float)

    def terms(f):
        return (np.array([y * (f - level) - np.exp(f), y - np.exp(f), np.exp(f)]),)

    def factorise(w):
        factors.append(np.linalg.inv(np.linalg.inv(K) + np.diag(w)))
        return (factors[-1],)

    def solve(c, g, w, factor):
        covariance = factor if factor.size else factorise(w)[0]
        return np.zeros(1), c + covariance @ (g - np.linalg.solve(K, c - level))

    counts = []
    for search in searcher(terms, solve), searcher(terms, solve, factorise):
        factors.clear()
        status, f = search(y, np.zeros(0))
        counts.append(len(factors))
        assert status == FOUND
        step = solve(f, *terms(f)[0][1:], np.zeros(0))[1] - f
        assert step @ np.linalg.solve(factors[-1], step) < 1e-14  # twice what is left, in nats
    assert counts[1] <= max(counts[0] - 1, 2)
