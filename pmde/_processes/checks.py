"""Each reading against its prediction from the other readings, or from the earlier ones."""

from typing import Any

import numpy as np
from scipy import special

from pmde._inputs.arrays import list_rows
from pmde._inputs.coordinates import plain_labels
from pmde._processes.draws import Draws
from pmde._processes.fit import Fit
from pmde._solvers.chain.likelihood import likelihood
from pmde._solvers.chain.system import OK


def log_density(z: Any, precision: Any) -> Any:
    """The normal log density of a residual that is `z` standard deviations."""
    return 0.5 * (np.log(precision / (2 * np.pi)) - z**2)


def normal_terms(z: np.ndarray, precision: np.ndarray) -> dict[str, np.ndarray]:
    """The result of `Posterior._leave_one_out`, from standardised residuals."""
    return {"density": log_density(z, precision), "pit": special.ndtr(z)}


def leave_one_out(fit: Fit, draws: Draws, show: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each entry present, its standardised residual and precision given all others."""
    layout, present = fit.problem.layout(), ~np.isnan(fit.readings.y)
    z, precision = np.empty((2, draws.size, present.sum()))
    for i, case in enumerate(fit.cases(draws, show=show)):
        arguments = (*case.system.arguments(layout), case.y, case.sigma, [True])
        status, _, _, gy, _, diagonal = likelihood(case.system.shape, *arguments)
        if status[0] != OK:
            fit.solve(layout, case)  # which knows the unit and the row
            fit.problem.check_status(status[0], 0, case.note)
        if (alone := present & ~(diagonal > 0)).any():
            raise ValueError(
                f"y in {list_rows(alone)} has no leave-one-out density: it alone pins a diffuse "
                f"state, or it repeats an exact reading. Pass a Start, or drop the row.{case.note}"
            )
        precision[i] = diagonal[present]
        z[i] = -gy[present] / np.sqrt(precision[i])
    return z, precision


def entry_labels(fit: Fit) -> dict[str, np.ndarray]:
    """Where in `y` each entry present is."""
    present = ~np.isnan(fit.readings.y)
    rows, (row, output) = fit.problem.rows, present.nonzero()
    labels = {"row": row}
    if present.shape[1] > 1:
        labels["output"] = plain_labels(fit.readings.outputs)[output]
    if rows.units.labels is not None:
        labels["unit"] = np.array(rows.units.labels.astype(str), dtype=str)[rows.codes[row]]
    return labels


def one_step(fit: Fit, draws: Draws, show: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each reading's standardised residual and precision given the earlier ones; else NaN."""
    layout, (rows, p) = fit.problem.layout(), fit.readings.y.shape
    ahead = np.empty((draws.size, rows, 2 * p))
    for i, case in enumerate(fit.cases(draws, show=show)):
        ahead[i, layout.order] = fit.solve(layout, case, ahead=True)[1]
    residual, precision = np.split(ahead.reshape(*draws.shape, rows, 2 * p), 2, axis=-1)
    precision = np.where(precision > 0, precision, np.nan)
    return residual * np.sqrt(precision), precision
