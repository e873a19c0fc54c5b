"""Linear stochastic differential and difference equations as Gaussian priors for PyMC."""

from pmde import kernels
from pmde._analysis.dynamics import Dynamics
from pmde._analysis.validation import validate
from pmde._batch.calibrate import calibrate
from pmde._batch.calibration import Calibration
from pmde._batch.series import fit_many
from pmde._equations.domains import Graph, Grid
from pmde._equations.operators import D, Operator, gradient, hessian, laplacian
from pmde._fields.field import Field
from pmde._fields.gmrf import GMRF
from pmde._processes.linear import ODE, SDE, StateSpace
from pmde._processes.posterior import Posterior
from pmde._processes.terms import Start

__all__ = [
    "GMRF",
    "ODE",
    "SDE",
    "Calibration",
    "D",
    "Dynamics",
    "Field",
    "Graph",
    "Grid",
    "Operator",
    "Posterior",
    "Start",
    "StateSpace",
    "calibrate",
    "fit_many",
    "gradient",
    "hessian",
    "kernels",
    "laplacian",
    "validate",
]
