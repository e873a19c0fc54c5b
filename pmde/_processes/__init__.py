"""Processes and their posteriors, and the reading of users' data."""
