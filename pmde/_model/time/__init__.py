"""Equations in time, whose form is a recursion."""
