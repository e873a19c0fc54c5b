"""Mauna Loa CO₂ as a trend plus seasons, with the record's gaps and a ten-year forecast.

Data: weekly means from 1958 to 2001 (C. D. Keeling and T. P. Whorf), via statsmodels.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from statsmodels.datasets import co2

import pmde
from pmde import D

ppm = co2.load().data.co2
print(f"{len(ppm)} weeks, of which {ppm.isna().sum()} are missing")
years = {"time_unit": "365.25D"}

with pm.Model():
    trend = pmde.ODE(D**2, pm.HalfNormal("bend", 0.5), name="trend", **years)
    # An undamped oscillator with a little noise is a season whose shape drifts.
    drift = pm.HalfNormal("season_drift", 0.2)
    annual, half = (
        pmde.ODE(D**2 + w**2, drift * w, start="diffuse", name=name, **years)
        for name, w in {"annual": 2 * np.pi, "half-yearly": 4 * np.pi}.items()
    )
    weather = pmde.ODE(D + pm.LogNormal("rate", 1.5, 1), pm.HalfNormal("gusts", 2), **years)
    air = trend + annual + half + weather
    record = air.observe("co2", ppm.index, ppm, sigma=pm.LogNormal("sigma", np.log(0.25), 0.2))
    idata = pm.sample(random_seed=1958)

print(az.summary(idata))

thinned = idata.isel(draw=slice(None, None, 10))
_, axes = plt.subplots(3, figsize=(10, 9), layout="constrained")
weeks = pd.date_range("1958-03-29", "2012-01-01", freq="14D")
record.plot(weeks, thinned, ax=axes[0]).set(ylabel="CO₂ (ppm)", xlabel="")
gap = pd.date_range("1963-01-01", "1965-06-01", freq="3D")
record.plot(gap, thinned, ax=axes[1]).set(xlim=gap[[0, -1]], ylim=(314, 324), xlabel="")
axes[1].set(ylabel="the longest gap (ppm)")
growth = record.predict(weeks, thinned, component="trend", states=True).sel(state=1)
axes[2].plot(weeks, growth["mean"])
axes[2].fill_between(weeks, *(growth["mean"] + k * growth["sd"] for k in (-2, 2)), alpha=0.2)
axes[2].set(ylabel="the trend's slope (ppm a year)")
plt.savefig("co2.png", dpi=120)
print("Saved co2.png")
