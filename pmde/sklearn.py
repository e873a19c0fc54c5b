"""Kernel machines: processes as scikit-learn kernels, and estimators that solve in the primal."""

from importlib.util import find_spec

if not (find_spec("sklearn") and find_spec("clarabel")):
    raise ImportError("pmde.sklearn needs scikit-learn and Clarabel. Install pmde[sklearn].")

from pmde._kernels.adapter import ProcessKernel
from pmde._kernels.machines import PrimalClassifier, PrimalRegressor

__all__ = ["PrimalClassifier", "PrimalRegressor", "ProcessKernel"]
