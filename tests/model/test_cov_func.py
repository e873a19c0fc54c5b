"""`cov_func` is the closed-form kernel, with gradients, and works throughout `pm.gp`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from oracle import as_point, assert_close, assert_gradient, free, random_case, value_and_gradient
from scipy import sparse

from pmde import ODE, SDE, D, Field, Graph, Grid, Start, StateSpace, gradient, hessian, laplacian
from pmde._inputs.arrays import INTERPRETED

rng = np.random.default_rng(0)
T, S = np.append(rng.uniform(0, 6, 8), [0.0, 2.0, 2.0]), np.array([2.0, 0.3, 9.0])
POINTS, OTHERS = rng.uniform([-0.2, -0.1], [2.7, 1.9], (7, 2)), rng.uniform(0, 1.8, (3, 2))
AXES = {"x": np.arange(6) * 0.5, "y": np.arange(7) * 0.3}
GRAPH = Graph.from_edges([10, 30, 20, 50], [30, 20, 10, 40], [1, 2, 0.5, 3], [50, 40, 30, 20, 10])


def value(x):
    return x.eval(mode=INTERPRETED)


def assert_is_kernel(process, X, Xs):
    """With X as an array and as data, in both orders, and on the diagonal."""
    cov, X, Xs = process.cov_func(), np.c_[X], np.c_[Xs]
    assert isinstance(cov, pm.gp.cov.Covariance)
    for points in (X, pytensor.shared(X)):
        assert_close(value(cov(points)), process.kernel(X), 1e-10)
        assert_close(value(cov(points, Xs)), process.kernel(X, Xs), 1e-10)
        assert_close(value(cov(Xs, points)), process.kernel(Xs, X), 1e-10)
        assert_close(value(cov(points, diag=True)), np.diag(process.kernel(X)), 1e-10)


@pytest.mark.parametrize(
    "process",
    [
        ODE((D + 2) ** 3, 1.5, output=D + 0.3),
        ODE(D**2, 0.7, start=Start(1, [0, 0.4], time=0)),
        ODE(D + 1, 2, forcing=3) + ODE(D**2 + D + 9, 1, start=Start(0, 0.3, -2)) + ODE(D + 5, 1),
    ],
)
def test_time_equals_kernel(process):
    assert_is_kernel(process, T, S)


def test_steps_equal_kernel():
    process = StateSpace([[0.5, 0.3], [-0.4, 0.9]], [0, 1], C=[1, 0], start=Start(0, 1, time=1))
    assert_is_kernel(process, [4, 1, 9, 4], [2, 30])


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("start", ["stationary", "earlier"])
def test_a_second_column_picks_the_output(discrete, start):
    case = random_case(0, 4, discrete, start)
    process, p = case.process(), case.y.shape[1]
    X = np.c_[np.repeat(case.t, p), np.tile(range(p), len(case.t))]
    assert p > 1
    assert_close(value(process.cov_func()(X)), process.kernel(case.t), 1e-10)


def test_dates_and_large_timestamps():
    days = np.array([3, 0, 10, 4])
    dates = pd.Series(pd.Timestamp("2020-03-27", tz="Europe/Oslo") + pd.to_timedelta(days, "D"))
    dated = ODE(D + 0.2, 1, start=Start(0, 1, dates.min()), time_unit="1D")
    assert_close(value(dated.cov_func()(dates, dates[:2])), dated.kernel(dates, dates[:2]))
    plain = ODE(D + 0.2, 1)
    assert_close(value(plain.cov_func()(days + 2**60)), plain.kernel(days))


@pytest.mark.parametrize("boundary", ["neumann", "periodic", "dirichlet", "free"])
def test_grids_equal_kernel(boundary):
    grid = Grid(AXES, boundary)
    field = Field([2, gradient], grid, 0.7) + Field(hessian, grid, null="zero", scaled=True)
    assert_is_kernel(field, POINTS, OTHERS)


def test_graphs_and_functionals_equal_kernel():
    field = Field(gradient, GRAPH, 0.6, null="zero")
    assert_is_kernel(field, [20, 50, 10, 20], [40, 30])
    assert_close(value(field.cov_func()([[20], [40]])), field.kernel([20, 40]))
    A = sparse.csr_array(rng.normal(size=(3, 5)))
    assert_close(value(field.cov_func()(A)), field.kernel(A))
    named = Field(2 - laplacian, Graph.from_edges(["a", "b"], ["b", "c"]))
    assert_close(value(named.cov_func()(["c", "a"])), named.kernel(["c", "a"]))


def time_kernels(a, b, c):
    critical = ODE(D**2 + 2 * a * D + a**2, b, output=1 + c * D)
    return critical + SDE([[0, 1], [-b, -c]], [0, a], C=[1, c], start=Start(0, [0, b], time=0))


def field_kernels(boundary):
    def build(a, b, c):
        grid = Grid(AXES, boundary)
        drifting = Field(a - laplacian + c * D["x"].centered, grid, b)
        return drifting + Field(gradient, grid, c, null="zero")

    return build


@pytest.mark.parametrize(
    ("build", "X", "Xs"),
    [
        (time_kernels, T[:, None], S[:, None]),
        (field_kernels("neumann"), POINTS, OTHERS),
        (field_kernels("periodic"), POINTS, OTHERS),
    ],
)
def test_gradients_for_coefficients_and_warps(build, X, Xs):
    point = as_point(a=1.3, b=0.8, c=0.4, stretch=0.9)
    with pm.Model() as model:
        *coefficients, stretch = free(point).values()
        cov = build(*coefficients).cov_func()
        warped = pm.gp.cov.WarpedInput(X.shape[1], cov, lambda x, s: s * x, args=stretch)
        parts = [cov(X), warped(X), warped(X, Xs), warped(X, diag=True)]
        pm.Potential("total", sum(pt.sin(3 * K + 1).sum() for K in parts))
    function, plain = value_and_gradient(model), build(1.3, 0.8, 0.4)
    K = plain.kernel(0.9 * X)
    parts = [plain.kernel(X), K, plain.kernel(0.9 * X, 0.9 * Xs), np.diag(K)]
    assert_close(function(point)[0], sum(np.sin(3 * K + 1).sum() for K in parts))
    assert_gradient(function, point)


def test_gradient_for_a_coefficient_by_node_and_for_steps():
    point = as_point(rates=[1, 2, 0.5, 0.7, 3], phi=0.6)
    with pm.Model() as model:
        rates, phi = free(point).values()
        K = Field([rates, gradient], GRAPH).cov_func()(np.c_[[10, 50, 30]])
        pm.Potential("total", (K * StateSpace(phi, 1).cov_func()(np.c_[[1, 4, 2]])).sum())
    assert_gradient(value_and_gradient(model), point)


def test_marginal_gp_equals_observe_and_combines():
    process, y, X = ODE(D**2 + D + 9, 2), np.sin(T), T[:, None]
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=process.cov_func())
        gp.marginal_likelihood("y", X, y, sigma=0.3, jitter=0)
    assert_close(value(model.logp()), process.condition(T, y, 0.3).log_marginal_likelihood())

    smooth, square = pm.gp.cov.ExpQuad(1, 2.0), pm.gp.cov.Polynomial(1, c=0, d=2, offset=1)
    mixed = 3 * process.cov_func() * smooth + square
    assert_close(value(mixed(X)), 3 * process.kernel(T) * value(smooth(X)) + value(square(X)))
    picked = pm.gp.cov.WarpedInput(2, process.cov_func(), lambda x: x, active_dims=[1])
    assert_close(value(picked(POINTS)), process.kernel(POINTS[:, 1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "X"),
    [
        (lambda a, b, c: ODE(D + a, b, start=Start(0, c, time=0)), T),
        (lambda a, b, c: Field(a + c * D - laplacian, Grid({"t": np.arange(7)}), b), T),
    ],
)
def test_compiled_as_a_sampler_compiles_it(build, X):
    point, X = as_point(a=1.3, b=0.8, c=0.4, stretch=0.9), np.c_[X]
    with pm.Model() as model:
        *coefficients, stretch = free(point).values()
        cov = build(*coefficients).cov_func()
        warped = pm.gp.cov.WarpedInput(X.shape[1], cov, lambda x, s: s * x, args=stretch)
        pm.gp.Marginal(cov_func=warped).marginal_likelihood("y", X, np.sin(X[:, 0]), sigma=0.3)
    compiled = model.logp_dlogp_function(ravel_inputs=True)
    compiled.set_extra_values({})
    assert_gradient(lambda p: compiled(np.array(list(p.values()))), point)
    # A warp that leaves the domain is a rejected proposal, and no error.
    assert compiled(np.array([1.3, 0.8, 0.4, -5.0]))[0] == -np.inf


def test_spectral_density_is_that_of_pm_gp_and_serves_hsgp():
    rate, omega = 5**0.5 / 1.5, np.geomspace(1e-2, 1e3, 12)[:, None]
    cov = ODE((D + rate) ** 3, (16 / 3 * rate**5) ** 0.5).cov_func()
    expected = value(pm.gp.cov.Matern52(1, 1.5).power_spectral_density(omega))
    np.testing.assert_allclose(value(cov.power_spectral_density(omega)), expected, 1e-6)

    process = ODE(D**2 + 2 * D + 9, 2) + ODE((D + 1) ** 3, 1)
    with pm.Model():
        gp = pm.gp.HSGP(m=[2000], L=[25], cov_func=process.cov_func())
        phi, root = map(value, gp.prior_linearized(T[:, None]))
    assert_close(phi * root**2 @ phi.T, process.kernel(T), 1e-5)


def test_spectral_densities_of_steps_and_grids_sum_to_the_kernel():
    process, omega = StateSpace(0.6, 2), 2 * np.pi * np.fft.fftfreq(255)
    density = value(process.cov_func().power_spectral_density(omega))
    assert_close(np.fft.ifft(density)[:5].real, process.kernel([0], range(5)))

    grid = Grid(AXES, "periodic")
    field = Field(2 - laplacian + D["x"] * D["y"].centered, grid, 3) + Field([1, gradient], grid)
    axes = [2 * np.pi * np.fft.fftfreq(n, h) for n, h in [(6, 0.5), (7, 0.3)]]
    omega = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    density = value(field.cov_func().power_spectral_density(omega)).reshape(6, 7)
    assert_close(np.fft.ifft2(density).real / 0.15, field.kernel()[0])


def test_spectral_density_gradient_and_unstable_proposals():
    point, omega = as_point(a=1.3, b=0.8), pt.as_tensor(rng.uniform(0, 4, (5, 2)))
    with pm.Model() as model:
        a, b = free(point).values()
        swing = ODE(D**2 + a * D + b, b).cov_func()
        field = Field(a - laplacian, Grid(AXES, "periodic"), b).cov_func()
        total = swing.power_spectral_density(omega[:, :1]) + field.power_spectral_density(omega)
        pm.Potential("total", total.sum())
    assert_gradient(value_and_gradient(model), point)
    unstable = model.compile_fn(model.logp(), mode=INTERPRETED)(as_point(a=-1, b=1))
    assert np.isnan(unstable)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ODE(D**2, 1).cov_func(), "diffuse"),
        (lambda: ODE(D + 1, 1, start=Start(0, 1)).cov_func(), "no time"),
        (lambda: ODE(D - 1, 1).cov_func(), "not stable"),
        (lambda: ODE(D + np.array([1, 2]), 1).cov_func(), "each unit"),
        (lambda: Field(gradient, GRAPH).cov_func(), "null='zero'"),
        (lambda: ODE(D, 1, start=Start(0, 1, 1)).cov_func()([2, 0.5]), "before the Start in row 1"),
        (lambda: ODE(D + 1, 1).cov_func()(POINTS), "1 columns"),
        (lambda: ODE(D + 1, 1).cov_func()([0, np.nan]), "NaN"),
        (lambda: ODE(D + 1, 1, time_unit="1D").cov_func()(pytensor.shared(T)), "time_unit"),
        (lambda: SDE(-np.eye(2), 1).cov_func()([[0, 2]]), "no output"),
        (lambda: value(StateSpace(0.5, 1).cov_func()(pytensor.shared(T))), "between steps"),
        (lambda: ODE(D, 1, start=Start(0, 1, 0)).cov_func().power_spectral_density(T), "station"),
        (lambda: Field(1, Grid(AXES)).cov_func().power_spectral_density(POINTS), "periodic"),
        (lambda: value(Field(1, Grid(AXES)).cov_func()(pytensor.shared(9 * POINTS))), "outside"),
        (lambda: value(Field(1, GRAPH).cov_func()(pytensor.shared(np.array([11])))), "outside"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_batches_and_wide_functionals(monkeypatch):
    monkeypatch.setattr("pmde._model.field.covariance._BATCH", 300)
    A = sparse.csr_array(rng.normal(size=(3, 42)))
    for boundary in ("periodic", "neumann"):
        field = Field(2 - laplacian, Grid(AXES, boundary), forcing=1)
        assert_close(value(field.cov_func()(POINTS)), field.kernel(POINTS))
        assert_close(value(field.cov_func()(A, POINTS)), field.kernel(A, POINTS))


def test_too_many_solves_are_refused():
    field = Field(pt.dscalar("kappa") - laplacian, Grid(AXES), max_memory=1e6)
    with pytest.raises(MemoryError, match="fewer points"):
        field.cov_func()(np.zeros((1000, 2)))
