"""Resampled draws repeat, and a run of equal ones is solved once."""

from unittest.mock import patch

import arviz as az
import numpy as np
import pymc as pm
from oracle import assert_close, dense_fit

from pmde import ODE, D
from pmde._model.time.kalman import KalmanSolver


def test_a_run_counts_for_each_of_its_draws():
    t, y = np.arange(5.0), np.array([1, 0.5, -1, 0, 2])
    with pm.Model():
        rate, shift = pm.Flat("rate"), pm.Flat("shift")
        fit = ODE(D + rate, 1).observe("y", t, y, 0.3)
    rates, shifts = np.array([[1, 1, 1], [1, 2, 2.0]]), np.array([[0, 0, 5], [5, 5, 5.0]])
    idata = az.from_dict({"posterior": {"rate": rates, "shift": shifts}})
    densities, means, covariances = zip(
        *(dense_fit(ODE(D + x, 1), t, y, 0.3) for x in rates.ravel()), strict=True
    )
    means = np.array(means) + shifts.reshape(-1, 1)
    with patch.object(
        KalmanSolver, "factorise", autospec=True, side_effect=KalmanSolver.factorise
    ) as solves:
        found = fit.predict(t, idata, offset=shift)
    assert solves.call_count == 3
    assert_close(found["mean"], means.mean(axis=0))
    assert_close(found["sd"] ** 2, means.var(axis=0) + np.mean(covariances, axis=0).diagonal())
    assert_close(fit.log_marginal_likelihood(idata), np.reshape(densities, (2, 3)))
