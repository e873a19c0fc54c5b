"""The kernel view of an equation, and its machines."""
