"""The transform that diagonalises constant coefficients on a periodic grid."""
