"""Named kernels as equations, and the tools that lead between a kernel and its equation."""

from pmde._kernels.families import oscillator, seasonal, spline
from pmde._kernels.fourier import bochner, differential_operator, periodic_kernel
from pmde._kernels.matern import matern
from pmde._kernels.representer import representer
from pmde._kernels.rkhs import covariance, fit_basis, inner, norm, regularizer

__all__ = [
    "bochner",
    "covariance",
    "differential_operator",
    "fit_basis",
    "inner",
    "matern",
    "norm",
    "oscillator",
    "periodic_kernel",
    "regularizer",
    "representer",
    "seasonal",
    "spline",
]
