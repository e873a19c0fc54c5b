"""Sudden infant deaths in North Carolina's counties, 1974 to 1978, smoothed by a BYM2 model.

Data: N. Cressie's counts, with the counties' borders, via libpysal.
"""

import arviz as az
import geopandas
import libpysal
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pmde

table = geopandas.read_file(libpysal.examples.get_path("sids2.shp"))
births, deaths = table.BIR74.to_numpy(), table.SID74.to_numpy().astype(int)
i, j = table.sindex.query(table.geometry, predicate="intersects")
counties = pmde.Graph.from_edges(table.NAME.iloc[i], table.NAME.iloc[j], nodes=table.NAME)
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
    table.plot(color=colours.to_rgba(values), edgecolor="0.4", linewidth=0.3, aspect=1.22, ax=ax)
    ax.set(title=title, xlabel="", ylabel="", xticks=[], yticks=[])
figure.colorbar(colours, ax=axes, extend="max")
plt.savefig("disease_map.png", dpi=120)
print("Saved disease_map.png")
