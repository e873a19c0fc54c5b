"""Sparse least squares with its log determinant and selected inverse: the solvers for fields."""
