"""The period and damping of the sunspot cycle, as a noisy oscillator.

Data: yearly sunspot numbers from 1700 to 2008 (National Geophysical Data Center), via statsmodels.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from statsmodels.datasets import sunspots

import pmde
from pmde import D

data = sunspots.load().data
activity = np.sqrt(data.SUNACTIVITY)  # the root makes rises and falls about equally variable

with pm.Model():
    period = pm.LogNormal("period", np.log(10), 0.5)
    damping_ratio = pm.Beta("damping_ratio", 1, 3)
    w = 2 * np.pi / period
    cycle = pmde.ODE(
        D**2 + 2 * damping_ratio * w * D + w**2, pm.HalfNormal("push", 2), name="cycle"
    )
    memory, swing = pm.LogNormal("memory", np.log(40), 0.4), pm.HalfNormal("swing", 2)
    level = pmde.ODE(
        D + 1 / memory, swing * (2 / memory) ** 0.5, mean=pm.Normal("mean", 6, 3), name="level"
    )
    spots = (cycle + level).observe("spots", data.YEAR, activity, pm.LogNormal("sigma", -1, 0.5))
    idata = pm.sample(random_seed=1700)

print(az.summary(idata))

_, axes = plt.subplots(2, figsize=(10, 6), layout="constrained", sharex=True)
years = np.arange(1700, 2035, 0.5)
spots.plot(years, idata, ax=axes[0]).set(xlabel="", ylabel="√(sunspot number)")
spots.plot(years, idata, component="level", ax=axes[1]).set(xlabel="year")
plt.savefig("sunspots.png", dpi=120)
print("Saved sunspots.png")
