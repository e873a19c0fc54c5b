"""The Gaussian integral of exp(−½(Sx − b)ᵀW(Sx − b)) under sparse linear constraints.

Their Lagrange multipliers are among the unknowns, and each of their coefficients is a *link*
between two unknowns. So the matrix is K = SᵀWS + the links + their transpose. A recursion written
as constraints needs no inverse of its noise, which may be tiny or singular. Eliminating each state
together with its multiplier is a step of a Kalman filter, in whatever order, and keeps its digits.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, returned
from pmde._solvers.sparse import indefinite, supernodal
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
    pivots, X = np.zeros((n, 2)), np.empty(loads.shape)
    supernodal.assemble(plan, s, weights, L)
    for link in range(len(ties)):
        L[links.places[link]] += ties[link]
    logdet, negatives = indefinite.factorise(plan, links.paired, L, stack, pivots)
    x, e, squares, growth = np.zeros(loads.shape), np.zeros(B.shape), np.inf, 0.0
    SZ, linked, diagonal = np.zeros(len(s)), np.zeros(len(ties)), np.zeros(n)
    # The integral is finite just if each multiplier, and nothing else, gives a negative root.
    if np.isfinite(logdet) and negatives == counts.k:
        for j in range(len(B)):
            for i in range(n):
                X[j, position[i]] = loads[j, i]
            for row in range(m):
                for a in range(starts[row], starts[row + 1]):
                    X[j, columns[a]] += weights[row] * s[a] * B[j, row]
        indefinite.solve(plan, links.paired, L, pivots, X)
        squares = 0.0
        for j in range(len(B)):
            for i in range(n):
                x[j, i] = X[j, position[i]]
                squares -= 2 * loads[0, i] * x[0, i] if j == 0 else 0.0
            for row in range(m):
                residual = B[j, row]
                for a in range(starts[row], starts[row + 1]):
                    residual -= s[a] * X[j, columns[a]]
                e[j, row] = residual
                squares += weights[row] * residual**2 if j == 0 else 0.0
        for link in range(len(ties) if len(B) else 0):
            squares += 2 * ties[link] * x[0, links.ends[0, link]] * x[0, links.ends[1, link]]
    if whole[0] and np.isfinite(squares):
        ordered = np.zeros(n)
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
