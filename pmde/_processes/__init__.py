"""What users build: equations, their sums, and the variables that they add to a model."""
