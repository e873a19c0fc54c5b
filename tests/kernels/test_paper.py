"""The claims of Steinke and Schölkopf (2008), at the paper's sizes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import assert_close
from sklearn.kernel_ridge import KernelRidge

from pmde import Field, Grid, gradient, hessian, kernels, validate
from pmde.sklearn import ProcessKernel

SCRIPT = str(Path(__file__).parents[2] / "examples" / "paper.py")
paper = SimpleNamespace(**runpy.run_path(SCRIPT))


def test_four_routes_to_the_pendulums_mean():
    _, rows, y = paper.simulate(np.random.default_rng(0))
    pendulum, steps, variance = paper.PENDULUM, paper.STEPS, paper.SIGMA**2
    prior = np.array([np.linalg.matrix_power(paper.A, i)[0] @ paper.START.mean for i in steps])
    K, residual = pendulum.kernel(steps, rows), y - prior[rows]
    dense = prior + K @ np.linalg.solve(K[rows] + variance * np.eye(50), residual)

    posterior = pendulum.condition(rows, y, paper.SIGMA)
    ridge = KernelRidge(alpha=variance, kernel=ProcessKernel(pendulum)).fit(rows[:, None], residual)
    assert_close(posterior.predict(steps)["mean"], dense)
    assert_close(paper.kalman_smoother(rows, y)[0], dense)
    assert_close(prior + ridge.predict(steps[:, None]), dense)
    assert validate(posterior, at=steps[::16], tolerance=1e-8).ok.all()


def test_the_periodic_pendulum_is_equation_16():
    row = paper.periodic().cov_func()([0.0], paper.TIMES).data
    assert_close(row, kernels.periodic_kernel([25, 1, 1], paper.RING) * paper.PUSH**2 / paper.H)


@pytest.mark.parametrize("seed", range(3))
def test_harmonic_stays_in_range_and_the_thin_plate_overshoots(seed):
    cells, rng = (np.arange(256) + 0.5) / 256, np.random.default_rng(seed)
    torus = Grid({"x": cells, "y": cells}, "periodic")
    X, y = rng.choice(cells, (5, 2)), rng.standard_normal(5)
    excess = {}
    for operator in (gradient, hessian):
        mean = Field(operator, torus).condition(X, y, sigma=0).predict()["mean"].values
        excess[operator] = max(mean.max() - y.max(), y.min() - mean.min()) / np.ptp(y)
    assert abs(excess[gradient]) < 1e-10
    assert excess[hessian] > 1e-3
