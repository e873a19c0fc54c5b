"""Check by simulation that a pendulum's posteriors are right, on two processes.

The fits are kept in the folder calibration-fits. Interrupt the script, and it resumes from there.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm

import pmde
from pmde import D

if __name__ == "__main__":  # a spawned process imports this file
    t = np.sort(np.random.default_rng(0).uniform(0, 12, 50))
    with pm.Model() as model:
        damping = pm.LogNormal("damping", 0, 1)
        stiffness = pm.LogNormal("stiffness", 3, 1)
        pendulum = pmde.ODE(D**2 + damping * D + stiffness, noise=pm.HalfNormal("push", 2))
        pendulum.observe("angle", t, np.zeros(50), sigma=pm.HalfNormal("sigma", 0.1))

    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        result = pmde.calibrate(
            model, 100, executor=executor, folder="calibration-fits", random_seed=0
        )

    print(result)
    print(result.fits.diagnostics.nlargest(3, "r_hat"))
    result.plot().savefig("calibration.png", dpi=120)
    print("Saved calibration.png")
