"""Processes on grids and graphs."""
