"""Adaptive multiple importance sampling: each draw is weighed against all the proposals so far."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pmde._approximate.proposal import Mixture, adapt
from pmde._approximate.ridges import Survey
from pmde._approximate.search import Each, Peak, leading
from pmde._posterior.importance import Weights

FIRST = 256  # draws, before the proposal adapts
EFFORT = 30  # the most draws for each effective one that is asked for
NORMAL = 0.6  # weights that are this efficient from the first need only one survey
SURVEYED_FROM = 100  # effective draws
MOST_SURVEYS = 4
TRIFLING, SLIGHT = 0.001, 0.02  # missed shares of the posterior: they need no more draws, or few


class Sample(NamedTuple):
    """Weighted points, in no order."""

    points: np.ndarray
    weights: Weights
    log_evidence: float
    has_reached: bool  # the posterior's outskirts
    remote: list[np.ndarray]  # the far ends of the ridges on which surveys found much of it

    def suspects(self, names: np.ndarray) -> list[str]:
        """The variables in which the heaviest draws stand out from the rest."""
        ranks = (self.points.argsort(axis=0).argsort(axis=0) + 0.5) / len(self.points)
        return leading(names, self.weights.weights @ special.ndtri(ranks) ** 2)


def _with_posts(fit: Mixture, posts: Sequence[tuple[Mixture, float]]) -> Mixture:
    for post, share in posts:
        fit = fit.beside(post, share)
    return fit


def sample(
    value: Callable[[np.ndarray], float],
    peaks: Sequence[Peak],
    wanted: float,
    each: Each,
    rng: np.random.Generator,
    report: Callable[[float], object],
) -> Sample:
    """Draw until the weights are worth `wanted` draws, or that is out of reach."""
    (top, root, _), count, fit = peaks[0], FIRST, Mixture.around(peaks)
    posts, surveys, missed, is_normal = list[tuple[Mixture, float]](), 0, 0.0, True
    proposal, stages, own = fit, list[tuple[Mixture, int]](), list[np.ndarray]()
    u, values, sums = np.zeros((0, len(root))), np.zeros(0), np.zeros(0)
    remote = list[np.ndarray]()
    while True:
        new = proposal.draw(count, rng)
        chunks = np.array_split(top.x + new @ root.T, count // 8)
        values = np.concatenate([values, *each(lambda chunk: list(map(value, chunk)), chunks)])
        own.append(values[-count:] - proposal.log_density(new))
        earlier = [x.log_density(new) + np.log(n) for x, n in stages]
        sums = np.append(sums, np.logaddexp.reduce([np.full(count, -np.inf), *earlier]))
        u, stages = np.concatenate([u, new]), [*stages, (proposal, count)]
        sums = np.logaddexp(sums, proposal.log_density(u) + np.log(count))
        if not (values > -np.inf).any():
            raise ValueError("The posterior is −inf all around its mode. Check the model's bounds.")
        weights = Weights.of(ratios := values - sums)
        report(weights.ess / wanted)
        is_normal &= weights.ess > NORMAL * len(u)
        if len(u) > EFFORT * wanted or (len(u) > 8 * wanted and weights.ess < wanted / 20):
            break
        is_enough = weights.hold(wanted)
        lacking = (wanted - weights.ess) / 0.8 if weights.ess < wanted else len(u) / 4
        # The first survey comes early, since draws that miss a ridge are largely wasted.
        is_first = not surveys and len(stages) > 1 and weights.ess > SURVEYED_FROM
        is_due = is_enough and (missed > TRIFLING or not is_normal) and surveys < MOST_SURVEYS
        if not is_enough:
            fit = adapt(fit, u, ratios)
            proposal = _with_posts(fit, posts)
        if is_first or is_due:
            level = special.logsumexp(ratios) + top.value - value(top.x)
            found = Survey(peaks[0], proposal, u, weights.weights, level).outposts(each)
            surveys, missed = surveys + 1, found[1] if found else 0.0
            if found and missed > TRIFLING:
                if is_enough:
                    fit, is_enough, lacking = adapt(fit, u, ratios), False, FIRST
                posts.append((found[0], 0.3 if missed > SLIGHT else 0.15))
                proposal = _with_posts(fit, posts)
                if missed > SLIGHT:
                    own, lacking = [], len(u)
                    remote.append(top.x + root @ max(found[0].means, key=lambda x: x @ x))
        if is_enough:
            break
        count = 2 ** int(np.log2(np.clip(max(lacking, len(u) / 8), FIRST / 2, len(u))))
    # Later proposals were fitted to the earlier draws, which would bias their sum downward.
    latest = np.concatenate(own)[-2 * len(u) // 3 :]
    evidence = special.logsumexp(latest) - np.log(len(latest)) + np.linalg.slogdet(root)[1]
    order = rng.permutation(len(u))
    weights = weights._replace(weights=weights.weights[order])
    return Sample(top.x + u[order] @ root.T, weights, evidence, missed < 0.03, remote)
