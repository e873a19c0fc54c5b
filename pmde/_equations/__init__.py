"""What users write equations with: coefficients and the operator algebra."""
