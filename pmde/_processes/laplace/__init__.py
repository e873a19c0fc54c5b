"""Readings that are not Gaussian, with the process integrated out by Laplace's method."""
