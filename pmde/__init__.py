"""Linear stochastic differential and difference equations as Gaussian priors for PyMC."""

from pmde._analysis.dynamics import Dynamics
from pmde._equations.operators import D
from pmde._processes.linear import ODE, SDE, StateSpace
from pmde._processes.posterior import Posterior
from pmde._processes.terms import Start

__all__ = ["ODE", "SDE", "D", "Dynamics", "Posterior", "Start", "StateSpace"]
