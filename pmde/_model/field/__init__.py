"""Equations on a domain, whose form is the sparse rows R."""
