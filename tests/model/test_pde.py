"""Evolving fields against their recursion, written out here with dense matrices."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracle import (
    as_point,
    assert_close,
    assert_draws_follow,
    assert_gradient,
    regress,
    value_and_gradient,
)
from scipy import linalg, optimize

import pmde
from pmde import (
    PDE,
    D,
    Field,
    Graph,
    Grid,
    Groups,
    Mesh,
    Regression,
    diffusion,
    gradient,
    laplacian,
)

N, H, DX, STEPS, A = 7, 0.25, 0.5, 6, 0.7
EYE, POINT, rng = np.eye(N), as_point(a=A), np.random.default_rng(0)
RING, LINE = (Grid({"x": DX * np.arange(N)}, kind) for kind in ("periodic", "neumann"))
SHIFT, G = np.roll(EYE, 1, axis=1), np.diff(EYE, axis=0) / DX
AROUND, WIND, ALONG = (SHIFT + SHIFT.T - 2 * EYE) / DX**2, (SHIFT - SHIFT.T) / (2 * DX), -G.T @ G
SOURCE, RATES = rng.normal(size=N), rng.uniform(0.5, 2, N)
ALL = pd.DataFrame(
    {"time": 3 + np.r_[0, rng.uniform(0, 1, 13), 0.5, 1.5, 1.1], "x": rng.uniform(0, 3, 17)}
)
FIT, NEW, Y = ALL[:14], ALL[14:], rng.normal(size=14)


def hats(x, nodes):
    return np.column_stack([np.interp(x, nodes, row) for row in np.eye(len(nodes))])


DESIGN = (
    hats(ALL.time, 3 + H * np.arange(STEPS + 1))[:, :, None]
    * hats(ALL.x, DX * np.arange(N))[:, None]
).reshape(len(ALL), -1)


def recursion(S, noise=EYE / DX, start=None, centre=0, flat=EYE[:, :0], forcing=0 * SOURCE, mean=0):
    """The mean, covariance and flat directions at ALL."""
    B = EYE + H * S
    if start is None:
        F = linalg.inv(B)
        start, centre = (
            linalg.solve_discrete_lyapunov(F, H * F @ noise @ F.T),
            linalg.solve(S, forcing),
        )
    system = linalg.block_diag(EYE, *[B] * STEPS) - np.eye(N * (STEPS + 1), k=-N)
    loads = DESIGN @ linalg.inv(system)
    K = loads @ linalg.block_diag(start, *[H * noise] * STEPS) @ loads.T
    return (
        loads @ np.r_[centre + 0 * SOURCE, np.tile(H * forcing, STEPS)] + mean,
        K,
        loads[:, :N] @ flat,
    )


SMOOTH, CONSTANT = linalg.inv(DX * (A**2 * EYE - ALONG)), np.full((N, 1), N**-0.5)
CASES = {
    "wind on a ring": (
        lambda a: PDE(
            D + a + a * D["x"].centered - diffusion(a), RING, a, step=H, forcing=a * SOURCE
        ),
        recursion(A * (EYE + WIND - AROUND), A**2 * EYE / DX, forcing=A * SOURCE),
    ),
    "smooth noise": (
        lambda a: PDE(D + 1 - a * laplacian, LINE, Field([a, gradient], LINE), step=H, mean=a),
        recursion(EYE - A * ALONG, SMOOTH, mean=A),
    ),
    "two noises": (
        lambda a: PDE(D + a, LINE, Field([a, gradient], LINE) + Field(1, LINE), step=H, forcing=1),
        recursion(A * EYE, SMOOTH + EYE / DX, forcing=np.ones(N)),
    ),
    "start": (
        lambda a: PDE(
            D + a * RATES - laplacian, LINE, step=H, start=Field([a, gradient], LINE, mean=a)
        ),
        recursion(A * np.diag(RATES) - ALONG, start=SMOOTH, centre=A),
    ),
    "start and two noises": (
        lambda a: PDE(
            D, LINE, Field([a, gradient], LINE) + Field(1, LINE), step=H, start=Field(1, LINE)
        ),
        recursion(0 * EYE, SMOOTH + EYE / DX, EYE / DX),
    ),
    "flat start": (
        lambda a: (
            a * PDE(D + RATES - laplacian, LINE, 1 / a, step=H, start=Field(gradient, LINE, 1 / a))
        ),
        recursion(np.diag(RATES) - ALONG, start=linalg.pinv(-DX * ALONG), flat=CONSTANT),
    ),
    "start that sums to zero": (
        lambda a: PDE(D - diffusion(a), LINE, step=H, start=Field(gradient, LINE, null="zero")),
        recursion(-A * ALONG, start=linalg.pinv(-DX * ALONG)),
    ),
}


def assert_fit(posterior, model, mean, K, flat, new=NEW):
    density, shift, covariance = regress(K, flat, np.arange(14), Y - mean[:14], 0.09 * np.eye(14))
    function, found = value_and_gradient(model), posterior.predict(new, POINT)
    assert_close([function(POINT)[0], posterior.log_marginal_likelihood(POINT)], [density] * 2)
    assert_close(found["mean"], (mean + shift)[14:])
    assert_close(found["sd"] ** 2, covariance.diagonal()[14:])
    assert_gradient(function, POINT)


@pytest.mark.parametrize("name", CASES)
def test_matches_the_recursion(name):
    build, (mean, K, flat) = CASES[name]
    with pm.Model() as model:
        posterior = build(pm.Flat("a")).observe("y", FIT, Y, 0.3)
    assert_fit(posterior, model, mean, K, flat)
    assert_close(build(A).kernel(ALL), K)


@pytest.mark.parametrize("centered", [False, True])
def test_as_an_effect(centered):
    table = ALL.rename(columns={"time": "day"}).assign(site=[*"ab" * 7, *"abc"])
    with pm.Model() as model:
        pde = PDE(D + pm.Flat("a") - laplacian, LINE, step=H, name="plume")
        effects = pde.at(["day", "x"], by="site", centered=centered) + Regression("1")
        posterior = effects.observe("y", table[:14], Y, 0.3)
    nodes = pd.DataFrame(
        np.indices((5, N)).reshape(2, -1).T * [H, DX] + [3, 0], columns=["time", "x"]
    )
    K = PDE(D + A - laplacian, LINE, step=H).kernel(pd.concat([ALL, nodes]))
    total = K[:, len(ALL) :].sum(axis=1)
    K = (K - centered * np.outer(total, total) / total[len(ALL) :].sum())[: len(ALL), : len(ALL)]
    K = K * (table.site.to_numpy()[:, None] == table.site.to_numpy())
    assert_fit(posterior, model, np.zeros(len(ALL)), K, np.ones((len(ALL), 1)), table[14:])
    assert dict(posterior.effects(POINT)["plume"].sizes) == {"unit": 2, "time": 5, "x": N}
    assert pmde.validate(posterior, POINT).ok.all()


def test_draws_and_latent_variables():
    build, (mean, K, _) = CASES["wind on a ring"]
    assert_draws_follow(build(A).simulate(ALL, draws=3000, random_seed=0), mean, K)
    with pm.Model():
        pde = build(A)
        later = pde.conditional("later", NEW, given=(f := pde.prior("f", FIT)))
    assert_draws_follow(np.hstack(pm.draw([f, later], 2000, random_seed=0)), mean, K)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_results_rescale_with_the_units(scale):
    def density(c):
        grid = Grid({"x": c * DX * np.arange(N)}, "periodic")
        pde = PDE(D + 1 / c + D["x"].centered - diffusion(c), grid, c, step=c * H, forcing=1)
        return pde.condition(c * FIT, c * Y, 0.3 * c).log_marginal_likelihood() + 14 * np.log(c)

    assert_close(density(scale), density(1))


def test_data_as_it_stands():
    def fit(X, step=H, **options):
        return PDE(D + 1 - laplacian, LINE, step=step, **options).condition(X, Y, 0.3)

    dated = FIT.assign(time=pd.Timestamp("2020-01-01") + pd.to_timedelta(FIT.time, "D"))
    expected = fit(FIT).predict()
    for posterior in [
        fit(FIT.to_numpy()),
        fit(FIT[["x", "time"]].assign(note="a")),
        fit(FIT.to_dict("list")),
        fit(dated, pd.Timedelta("6h"), time_unit="1D"),
    ]:
        assert_close(posterior.predict()["mean"], expected["mean"])
    assert posterior.predict()["time"][1] == np.datetime64("2020-01-04T06")
    assert_close(fit(FIT).predict([[3.25, 1]])["sd"], expected["sd"].sel(time=[3.25], x=1))


def test_on_a_graph_each_node_is_an_autoregression():
    pde = PDE(D + 2, Graph.from_edges(["a"], ["b"]), 3, step=0.1)
    K = pde.kernel({"time": [0, 0.3, 0.3], "node": ["a", "a", "b"]})
    assert_close(K[0], 9 * 0.1 / (1.2**2 - 1) * np.array([1, 1.2**-3, 0]))


def test_the_heat_equation_converges_to_its_stationary_variance():
    """On a line, that is noise²/(4√(decay·k))."""
    errors = []
    for dx in (0.4, 0.2, 0.1):
        grid = Grid({"x": dx * np.arange(round(16 / dx))}, "periodic")
        pde = PDE(D + 0.5 - diffusion(2), grid, 3, step=dx**2 / 8)
        variance = pde.condition([[0, 0]], [np.nan], 1).predict([[0, 0]])["sd"].item() ** 2
        errors.append(abs(variance / (9 / 4) - 1))
    assert errors[2] < 0.55 * errors[1] < 0.55**2 * errors[0]
    assert errors[2] < 0.02


def test_wind_and_diffusion_are_recovered():
    grid, rng = Grid({"x": np.arange(24.0)}, "periodic"), np.random.default_rng(0)
    X = np.indices((100, 24)).reshape(2, -1).T

    def pde(wind, k):
        return PDE(D + 0.1 + wind * D["x"].centered - diffusion(k), grid, step=1)

    y = pde(0.8, 0.5).simulate(X, sigma=0.1, random_seed=rng).values.ravel()
    with pm.Model() as model:
        pde(pm.Flat("wind"), pm.Flat("k")).observe("y", X, y, 0.1)
    function = value_and_gradient(model)

    def cost(x):
        return tuple(-part for part in function(as_point(wind=x[0], k=x[1])))

    mode = optimize.minimize(cost, [0, 1], jac=True, bounds=[(-3, 3), (0.01, 3)]).x
    sd = np.sqrt(linalg.inv(optimize.approx_fprime(mode, lambda x: cost(x)[1], 1e-5)).diagonal())
    assert (abs(mode - [0.8, 0.5]) < 3 * sd).all()
    assert (sd < 0.1).all()


def test_impossible_proposals_have_no_density():
    with pm.Model() as model:
        PDE(D + pm.Flat("a") - laplacian, LINE, pm.Flat("s"), step=H).observe("y", FIT, Y, 0.3)
    function = value_and_gradient(model)
    for a, s in [(-0.1, 1), (-100, 1), (0, 1), (1, -1)]:
        assert function(as_point(a=a, s=s))[0] == -np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PDE(D + 1 + D["x"].centered, LINE, step=1), "not sparse.*start=pmde"),
        (lambda: PDE(D + RATES, LINE, Field([1, gradient], LINE), step=1), "not sparse"),
        (lambda: PDE(D - laplacian, LINE, step=1), "not stable"),
        (lambda: PDE(D - 0.1 - laplacian, LINE, step=1), "not stable"),
        (lambda: PDE(D, LINE, step=1), "not stable"),
        (lambda: PDE(D**2 - laplacian, LINE, step=1), "must be D plus"),
        (lambda: PDE(1 - laplacian, LINE, step=1), "must be D plus"),
        (lambda: PDE(D + 1, LINE, step=0), "step is 0"),
        (lambda: PDE(D + 1, LINE, Field(gradient, LINE), step=1), "null space"),
        (lambda: PDE(D + 1, LINE, step=1, start=Field(1, RING)), "another domain"),
        (lambda: PDE(D + 1, LINE, step=1e-9).condition(FIT, Y, 1), "unit of step"),
        (lambda: PDE(D + 1, LINE, step=1).condition(FIT[["x"]], Y, 1), "by name or in that order"),
        (
            lambda: PDE(D + 1, LINE, step=1).condition(FIT, Y, 1).predict([[2, 0]]),
            "before the start",
        ),
        (lambda: PDE(D + 1, LINE, step=1).at(["t", "x"]) * Groups("g", 1), "by="),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("domain", "count"),
    [
        (LINE, 1),
        (Grid({"x": [0, 1.5, 3], "y": [0, 1, 2]}, mask=np.arange(9).reshape(3, 3) < 8), 2),
        (Mesh([[0, 0], [3, 0], [0, 3], [3, 3]], [[0, 1, 2], [1, 2, 3]]), 2),
    ],
)
def test_small_multiples(domain, count):
    posterior = PDE(D + 1 - laplacian, domain, step=H).condition(FIT.assign(y=0.5), Y, 0.3)
    assert len(posterior.plot()) == 5 * count
    assert "4.5" in posterior.plot([3, 4.5])[1].get_title()
