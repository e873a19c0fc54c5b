"""A map of density from counts in some of a grid's cells. The counts are simulated."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from matplotlib.colors import LogNorm

import pmde

rng = np.random.default_rng(3)
cells = np.arange(24) + 0.5
grid = pmde.Grid({"east": cells, "north": cells})


def matern(reach, sd, level):
    kappa = 8**0.5 / reach
    return pmde.Field(kappa**2 - pmde.laplacian, grid, sd * kappa * (4 * np.pi) ** 0.5, mean=level)


truth = rng.multivariate_normal(np.full(24**2, 2.0), matern(9, 0.8, 2).kernel(), method="cholesky")
effort = rng.uniform(0.5, 2, (24, 24))
counts = rng.poisson(effort * np.exp(truth.reshape(24, 24))).astype(float)
counts[rng.random((24, 24)) < 0.7] = np.nan  # most cells were not visited

with pm.Model():
    reach, sd = pm.LogNormal("range", 2, 0.5), pm.HalfNormal("sd", 1)
    fit = matern(reach, sd, pm.Normal("level", 0, 3)).observe(
        "counts", None, counts, likelihood=lambda f: pm.Poisson.dist(effort * pm.math.exp(f))
    )
    idata = pm.sample(random_seed=rng)

corrected = fit.correct(None, idata, random_seed=rng)
print(az.summary(corrected))
print("True values: range 9, sd 0.8, level 2")
print(f"Pareto k: {corrected.importance['pareto_k'].item():.2f}")

maps = {
    "true density": np.exp(truth.reshape(24, 24)),
    "counts / effort": counts / effort,
    "posterior mean": np.exp(corrected.predictions["paths"]).mean(["chain", "draw"]),
}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), layout="constrained")
for ax, (title, values) in zip(axes, maps.items(), strict=True):
    image = ax.pcolormesh(cells, cells, values.T, norm=LogNorm(1, 150, clip=True))
    ax.set(title=title, xlabel="east", ylabel="north", aspect=1)
figure.colorbar(image, ax=axes)
plt.savefig("count_map.png", dpi=120)
print("Saved count_map.png")
