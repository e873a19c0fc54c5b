"""Sudden infant deaths in North Carolina's counties, 1974 to 1978, smoothed by a BYM2 model.

Data: N. Cressie's counts, with the counties' borders, via libpysal.
"""

import arviz as az
import libpysal
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pmde


def read(suffix):
    return libpysal.io.open(libpysal.examples.get_path(f"sids2.{suffix}"))


table = read("dbf")
births, deaths = np.array(table.by_col("BIR74")), np.array(table.by_col("SID74"))
pairs = [(a, b) for a, others in read("gal").read().neighbors.items() for b in others]
counties = pmde.Graph.from_edges(*zip(*pairs, strict=True), nodes=table.by_col("FIPS"))
expected = births * deaths.sum() / births.sum()

with pm.Model(coords={"county": counties.nodes}):
    sd, share = pm.HalfNormal("sd", 1), pm.Beta("spatial_share", 1, 1)
    smooth = pmde.Field(pmde.gradient, counties, sd * share**0.5, null="zero", scaled=True)
    local = pmde.Field(1, counties, sd * (1 - share) ** 0.5, mean=pm.Normal("level", 0, 1))
    log_risk = (smooth + local).prior("log_risk", dims="county")
    pm.Poisson("deaths", expected * pm.math.exp(log_risk), observed=deaths, dims="county")
    idata = pm.sample(random_seed=1974)

print(az.summary(idata, var_names=["sd", "spatial_share", "level"]))

risk = np.exp(idata.posterior["log_risk"]).mean(["chain", "draw"]).values
colours = plt.cm.ScalarMappable(plt.Normalize(0, 2), "RdBu_r")
figure, axes = plt.subplots(2, figsize=(9, 6), layout="constrained")
maps = {"deaths / expected": deaths / expected, "posterior mean risk": risk}
for ax, (title, values) in zip(axes, maps.items(), strict=True):
    for county, value in zip(read("shp"), values, strict=True):
        for ring in county.parts:
            ax.fill(*np.transpose(ring), fc=colours.to_rgba(value), ec="0.4", lw=0.3)
    ax.set(title=title, aspect=1.22, xticks=[], yticks=[])
figure.colorbar(colours, ax=axes, extend="max")
plt.savefig("disease_map.png", dpi=120)
print("Saved disease_map.png")
