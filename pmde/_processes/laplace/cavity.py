"""Leave-one-out terms under Laplace's approximation.

Dividing an output's marginal by its own site leaves the *cavity*, its Gaussian distribution given
the other readings. The reading's true likelihood is then integrated against that.
"""

import numpy as np
from scipy import special

from pmde._inputs.arrays import list_rows
from pmde._processes.draws import Draws
from pmde._processes.laplace.approximation import Laplace, Sites

NODES = 81


def _rule(sites: Sites, laplace: Laplace, note: str) -> tuple[np.ndarray, np.ndarray]:
    """Nodes in f, (NODES, entries), and their log weights under the cavity.

    The nodes are even in asinh((f − mode)/sd). They resolve a likelihood that is far narrower than
    the cavity, and still reach the cavity's tails.
    """
    variance, share = sites.variance, 1 - sites.variance * sites.w
    if (improper := laplace.present & (share < 1e-11)).any():
        raise ValueError(
            f"y in {list_rows(improper.reshape(laplace.family.shape))} has no leave-one-out "
            "density under Laplace's method: it alone pins a flat direction, or holds the mode "
            f"against outliers. Pass a Start or null='zero', or use prior.{note}"
        )
    sd = np.sqrt(np.maximum(variance, np.finfo(float).tiny))
    width, shift = share**-0.5, -sd * sites.g / share  # the cavity, in units of sd
    u = np.linspace(-1, 1, NODES)[:, None] * np.arcsinh(abs(shift) + 10 * width)
    x = np.sinh(u)
    weights = np.log(np.cosh(u) * (u[1] - u[0]) / (width * np.sqrt(2 * np.pi)))
    return sites.c + sites.offset + sd * x, weights - 0.5 * ((x - shift) / width) ** 2


def leave_one_out(
    laplace: Laplace, draws: Draws, show: bool, rng: np.random.Generator | None
) -> dict[str, np.ndarray]:
    """Each present entry's `density`, and with `rng` its `pit`, as (draws, entries).

    Where the distribution has an atom at the reading, the pit is uniform across its jump.
    """
    y, present = laplace.y, laplace.present
    results = {"density": np.empty((draws.size, present.sum()))}
    log_density = laplace.pointwise("log_density", draws)
    if rng is not None:
        cdf, results["pit"] = laplace.pointwise("cdf", draws), np.empty_like(results["density"])
        below = y - 1 if laplace.family.is_discrete else np.nextafter(y, -np.inf)
        share = rng.random(len(y))
    for i, (sites, numbers) in enumerate(laplace.each(draws, show)):
        f, weights = _rule(sites, laplace, draws.describe(i))
        terms = np.nan_to_num(log_density(*numbers, y, f), nan=-np.inf, neginf=-np.inf)
        results["density"][i] = special.logsumexp(terms + weights, axis=0)[present]
        if rng is not None:
            jump = share * cdf(*numbers, y, f) + (1 - share) * cdf(*numbers, below, f)
            results["pit"][i] = np.nansum(jump * special.softmax(weights, axis=0), axis=0)[present]
    return results
