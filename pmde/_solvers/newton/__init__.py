"""The search for the mode of a process under a likelihood."""
