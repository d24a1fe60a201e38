"""`python -m liboptim` is optim-info."""

from liboptim._programs import info

info()
