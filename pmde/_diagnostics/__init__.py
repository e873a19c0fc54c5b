"""Checking a fit, and reading an equation."""
