"""Sums of effects that read the columns of a table."""
