"""A model given its readings: predictions, draws and checks."""
