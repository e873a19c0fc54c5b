"""Components, their sum at some rows, and the solvers that condition it."""
