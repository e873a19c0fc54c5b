"""How readings relate to a model: Gaussian errors, or a likelihood."""
