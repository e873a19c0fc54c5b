"""Choose the order of an equation by leave-one-out cross-validation.

The data are simulated from an equation of order two.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pmde
from pmde import D

rng = np.random.default_rng(2)
t = np.cumsum(rng.uniform(0.1, 0.4, 250))
y = pmde.ODE(D**2 + 0.6 * D + 4, 2).simulate(t, sigma=0.1, random_seed=rng)[0, 0]

fits = {}
_, axes = plt.subplots(3, 3, figsize=(11, 8), layout="constrained")
for order in (1, 2, 3):
    with pm.Model():
        # Factors with positive coefficients are stable, whatever values the sampler tries.
        operator = 1
        if order != 2:
            operator *= pm.LogNormal("lag", -1, 1) * D + 1
        if order > 1:
            operator *= D**2 + pm.LogNormal("damping", 0, 1) * D + pm.LogNormal("stiffness", 1, 1)
        process = pmde.ODE(operator, pm.LogNormal("push", 0, 1))
        posterior = process.observe("y", t, y, pm.HalfNormal("sigma", 0.3))
        idata = pm.sample(random_seed=rng)
    fits[f"order {order}"] = posterior.compute_log_likelihood(idata)
    posterior.plot_innovations(idata, ax=axes[order - 1])[0, 1].set_title(f"order {order}")

print(az.compare(fits))
print(az.summary(fits["order 2"]))
plt.savefig("order.png", dpi=120)
print("Saved order.png")
