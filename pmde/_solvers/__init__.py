"""Numerical solvers. They know arrays and Numba, and nothing of PyMC."""
