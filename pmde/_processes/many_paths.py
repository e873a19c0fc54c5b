"""Paths for thousands of parameter draws, with the loop over them compiled."""

from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.sparse import SparseTensorType

from pmde._inputs.arrays import is_symbolic
from pmde._processes.draws import Draws, progress
from pmde._processes.fit import Fit
from pmde._solvers.chain.sampler import sample
from pmde._solvers.chain.system import OK

FROM_DRAWS, FROM_ROWS = 200, 1_000_000  # the draws, and draws × rows, that repay a fixed build


def is_worthwhile(fit: Fit, sources: np.ndarray, extras: tuple[Any, ...]) -> bool:
    """Whether `many_paths` applies, and saves time."""
    system, readings = fit.problem.system, fit.readings
    symbols = filter(is_symbolic, (system.values, readings.sigma, readings.offset, *extras))
    return (
        type(fit) is Fit
        and system.shape.d == 0
        and system.shape.is_small
        and len(np.unique(sources)) >= FROM_DRAWS
        and len(sources) * len(fit.problem.rows) >= FROM_ROWS
        and not any(isinstance(v.type, SparseTensorType) for v in ancestors(list(symbols)))
    )


def many_paths(
    fit: Fit,
    index: np.ndarray,
    blocks: list[int],
    states: bool,
    extras: tuple[Any, Any],
    draws: Draws,
    sources: np.ndarray,
    rng: np.random.Generator,
    show: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """One path at the rows `index` for each of `sources`, and which of them failed.

    `extras` is an offset, and the sd of errors to add.
    """
    problem, readings, system = fit.problem, fit.readings, fit.problem.system
    (n, p, *_), rows, layout = system.shape, len(problem.rows), problem.layout()
    places = np.full(rows, -1)
    places[index] = np.arange(len(index))
    shown = system.states(blocks) if states else np.zeros(0, int)
    asked = places, shown, np.isin(system.owners, blocks)
    stack = draws.stacker(
        [system.values, readings.sigma, readings.offset, *extras], problem.rows.units
    )

    out = np.empty((len(sources), len(index), len(shown) or p))
    failed = np.empty(len(sources), bool)
    size = max(1, 2**19 // (rows * n))
    noise = np.empty((size, rows, n))
    # Drawing the normals is a third of the work, and SFC64 is the fastest of NumPy's generators.
    rng = np.random.Generator(np.random.SFC64(rng.integers(2**63)))
    for start in progress(range(0, len(sources), size), "Solving", show):
        part = slice(start, start + size)
        (values, sigma, fitted, offset, sd), count = stack(sources[part]), len(sources[part])
        y = (readings.y - fitted)[:, fit.kept]
        sigma = sigma[:, fit.kept] if readings.sigma_by_row else sigma
        status, out[part] = sample(
            system.shape,
            *system.at(np.broadcast_to(values, (count, *values.shape[1:]))).arguments(layout),
            y,
            sigma,
            rng.standard_normal(out=noise[:count]),
            rng.standard_normal((count, *y.shape[1:])),
            *asked,
            fixed=True,
        )
        present = ~np.isnan(readings.y[fit.kept])
        valid = (np.isfinite(y) & (sigma >= 0)).all(axis=(1, 2), where=present)
        failed[part] = (status != OK) | ~valid | ~np.isfinite(values).all(axis=(1, 2))
        if offset.any():
            out[part] += offset
        if sd.any():
            out[part] += sd * rng.standard_normal(out[part].shape)
    return out, failed
