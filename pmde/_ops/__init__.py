"""PyTensor Ops and PyMC distributions: thin shells around the solvers."""
