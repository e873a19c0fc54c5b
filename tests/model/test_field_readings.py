"""Exact readings that repeat, and readings whose gaps move."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from oracle import as_point, assert_close, assert_gradient, value_and_gradient
from scipy import sparse, stats

from pmde import Field, Graph, Grid, gradient, laplacian

AXIS = {"x": np.arange(32.0)}
LINE = Grid(AXIS)
AVERAGES = sparse.csr_array(
    np.array([[1, 0, 0], [0, 1, 1], [0.5, 0.25, 0.25], [0, 0, 1], [0, 2, 0]]) @ np.eye(3, 32)
)


@pytest.mark.parametrize(
    ("domain", "X", "y", "kept"),
    [
        (LINE, [3.0, 7.5, 3.0, 7.5, 3.0], [1, 2, 1, 2, 1], [0, 1]),
        (LINE, [3.25, 3.75, 3.5, 9, 3.0], [1, 2, 1.5, 0, 0.5], [0, 1, 3]),
        (LINE, AVERAGES, [2, 4, 2, 1, 6], [0, 1, 3]),
        (Grid(AXIS, "periodic"), [3.0, 3.0, 8.0], [0, 0, 2], [0, 2]),
        (Graph.from_edges(list("ab"), list("bc")), list("acca"), [1, 5, 5, 1], [0, 1]),
    ],
)
def test_an_implied_exact_reading_is_passed_over(domain, X, y, kept):
    field, y = Field(1 - laplacian, domain), np.array(y, float)
    K = field.kernel(X)[np.ix_(kept, kept)]
    posterior = field.condition(X, y, 0)
    assert_close(
        posterior.log_marginal_likelihood(), stats.multivariate_normal(cov=K).logpdf(y[kept])
    )
    expected = field.kernel(None, X)[:, kept] @ np.linalg.solve(K, y[kept])
    assert_close(posterior.predict()["mean"], expected)
    y[-1 if len(y) - 1 not in kept else 1] += 1e-6
    with pytest.raises(ValueError, match="cannot agree with the earlier ones"):
        field.condition(X, y, 0).predict()


def test_repeated_exact_readings_in_a_model():
    X, y, sigma = [3.0, 7.5, 3.0, 3.0], [1e8, 2, 1e8, np.nan], [0, 0.5, 0, 0]
    with pm.Model() as model:
        noise, offset = pm.Flat("noise"), pm.Flat("offset", shape=4)
        posterior = Field(gradient, LINE, 1e8 * noise).observe("y", X, y, sigma, offset=offset)
    function, point = value_and_gradient(model), as_point(noise=2, offset=[1, 0, 1, 0])
    once = Field(gradient, LINE, 2e8).condition(X[:2], y[:2], sigma[:2], offset=[1, 0])
    assert_close(function(point)[0], once.log_marginal_likelihood())
    assert_gradient(lambda part: function(point | part), as_point(noise=2))
    clash = as_point(noise=2, offset=[1, 0, 9, 0])
    assert function(clash)[0] == -np.inf
    with pytest.raises(ValueError, match="row 2 of y cannot agree"):
        posterior.log_marginal_likelihood(clash)


@pytest.mark.parametrize("errors", [{"sigma": 0.3}, {"likelihood": lambda f: pm.Normal.dist(f)}])
@pytest.mark.parametrize("new", [[1, 2, 3], [np.nan, np.nan, 3], [np.nan, 2, 3], [1, np.nan]])
def test_moving_the_gaps_of_shared_readings_is_refused(new, errors):
    X, y, point = [1.0, 2, 5], pytensor.shared(np.array([1, np.nan, 3])), as_point(noise=2)
    with pm.Model() as model:
        Field(1 - laplacian, LINE, pm.Flat("noise")).observe("y", X, y, **errors)
    density = model.compile_logp(mode=pytensor.Mode("py", None))
    y.set_value([4, np.nan, 0])
    K = Field(1 - laplacian, LINE, 2).kernel([1.0, 5]) + errors.get("sigma", 1) ** 2 * np.eye(2)
    assert_close(density(point), stats.multivariate_normal(cov=K).logpdf([4, 0]))
    y.set_value(np.array(new, float))
    with pytest.raises(ValueError, match=r"where it has NaN.*Build the model again"):
        density(point)
