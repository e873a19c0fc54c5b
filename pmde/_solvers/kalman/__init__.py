"""The linear-time solver for processes in time. docs/mathematics.md derives it."""
