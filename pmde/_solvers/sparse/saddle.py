"""The Gaussian integral of exp(−½(Sx − b)ᵀW(Sx − b)) under sparse linear constraints.

Their Lagrange multipliers are among the unknowns, and each of their coefficients is a *link*
between two unknowns. So the matrix is K = SᵀWS + the links + their transpose. A recursion written
as constraints needs no inverse of its noise, which may be tiny or singular. Eliminating each state
together with its multiplier is a step of a Kalman filter, in whatever order, and keeps its digits.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, inner, returned
from pmde._jit.interrupts import interrupted
from pmde._solvers.sparse import indefinite, simplicial, supernodal
from pmde._solvers.sparse.least_squares import LOSS
from pmde._solvers.sparse.symbolic import PANEL, STACK, Plan


class Counts(NamedTuple):
    """The unknowns, and how many of them are multipliers."""

    n: int
    k: int


class Links(NamedTuple):
    """The pattern of the constraints."""

    ends: Annotated[Ints, "2, links"]
    places: Annotated[Ints, "links"]  # in the factor
    paired: Annotated[Ints, "n"]  # in the order of elimination: 1 for the first of a pair
    updates: Annotated[Ints, "updates"]  # if there are any, the factor is `simplicial`


class Numbers(NamedTuple):
    """Those of c problems that share K."""

    s: Annotated[Floats, "entries"]
    weights: Annotated[Floats, "m"]  # of any sign
    ties: Annotated[Floats, "links"]
    B: Annotated[Floats, "c, m"]
    loads: Annotated[Floats, "c, n"]  # added to SᵀWb: a constraint's right-hand side, or a force
    whole: Annotated[Ints, "1"]  # whether the covariances are wanted


class Saddle(NamedTuple):
    """Z is K⁻¹. The report is that of `least_squares`, and so is what a failure gives."""

    report: Annotated[Floats, "3"]
    x: Annotated[Floats, "c, n"]
    e: Annotated[Floats, "c, m"]  # b − Sx
    SZ: Annotated[Floats, "entries"]  # on the pattern of S
    linked: Annotated[Floats, "links"]  # Z at the links
    diagonal: Annotated[Floats, "n"]  # of Z


@inner
def _solve(
    plan: Plan,
    links: Links,
    numbers: Numbers,
    j: int,
    L: Annotated[Floats, "panels"],
    pivots: Annotated[Floats, "n, 2"],
    work: Annotated[Floats, "tallest"],
    ordered: Annotated[Floats, "n"],
    x: Annotated[Floats, "n"],
    e: Annotated[Floats, "m"],
) -> float:
    """Write the solution and the residuals of problem j, and return its sum of squares."""
    (s, weights, ties, B, loads, _), starts, columns = numbers, plan.starts, plan.columns
    for i in range(len(x)):
        ordered[plan.position[i]] = loads[j, i]
    for row in range(len(e)):
        weighted = weights[row] * B[j, row]
        for a in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            ordered[np.uint64(columns[a])] += weighted * s[a]
    for turn in range(2):
        if len(links.updates):
            simplicial.substitute(plan, L, ordered, turn == 0)
        else:
            indefinite.substitute(plan, L, ordered, turn == 0, work)
        if turn == 0:
            indefinite.divide(links.paired, pivots, ordered)
    squares = 0.0
    for i in range(len(x)):
        x[i] = ordered[plan.position[i]]
        squares -= 2 * loads[j, i] * x[i]
    for row in range(len(e)):
        residual = B[j, row]
        for a in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            residual -= s[a] * ordered[np.uint64(columns[a])]
        e[row], squares = residual, squares + weights[row] * residual**2
    for link in range(len(ties)):
        squares += 2 * ties[link] * x[links.ends[0, link]] * x[links.ends[1, link]]
    return squares


@Compiled
def saddle(counts: Counts, plan: Plan, links: Links, numbers: Numbers) -> Saddle:
    """Solve for each row of B and `loads`."""
    starts, columns, position = plan.starts, plan.columns, plan.position
    s, weights, ties, B, loads, whole = numbers
    n, m = counts.n, len(starts) - 1
    fits = len(s) == len(columns) and len(weights) == B.shape[1] == m and len(B) == len(loads)
    if not fits or len(ties) != len(links.places) or loads.shape[1] != n:
        raise ValueError("The data no longer fit the effects' rows. Build the model again.")
    L, stack = np.zeros(plan.table[-1, PANEL]), np.empty(plan.table[-1, STACK] + 1)
    pivots, ordered = np.zeros((n, 2)), np.empty(n)
    work = np.empty((2, indefinite.tallest_of(plan.table)))
    supernodal.assemble(plan, s, weights, L)
    for link in range(len(ties)):
        L[links.places[link]] += ties[link]
    if len(links.updates):
        logdet, negatives = simplicial.factorise(plan, links.updates, L, pivots, work)
    else:
        logdet, negatives = indefinite.factorise(plan, links.paired, L, stack, pivots)
    x, e, squares, growth = np.zeros(loads.shape), np.zeros(B.shape), np.inf, 0.0
    SZ, linked, diagonal = np.zeros(len(s)), np.zeros(len(ties)), np.zeros(n)
    # The integral is finite just if each multiplier, and nothing else, gives a negative root.
    if np.isfinite(logdet) and negatives == counts.k:
        for j in range(len(B) - 1, -1, -1):
            if interrupted(j, len(L)):
                squares = np.inf
                break
            squares = _solve(plan, links, numbers, j, L, pivots, work[0], ordered, x[j], e[j])
    if whole[0] and np.isfinite(squares):
        if len(links.updates):
            simplicial.invert(plan, links.updates, L, pivots, work, ordered)
        else:
            indefinite.invert(plan, links.paired, L, stack, pivots, ordered)
        growth = abs(supernodal.times_inverse(plan, L, s, weights, s, SZ))
        for link in range(len(ties)):
            linked[link] = L[links.places[link]]
        for i in range(n):
            diagonal[i] = ordered[position[i]]
    report = np.array([logdet, squares, growth * 2.0**-53])
    if not (np.isfinite(logdet + squares) and report[LOSS] < 1):
        report[:] = np.inf
        x[:], e[:], SZ[:], linked[:], diagonal[:] = 0.0, 0.0, 0.0, 0.0, 0.0
    return returned(Saddle(report, x, e, SZ, linked, diagonal))
