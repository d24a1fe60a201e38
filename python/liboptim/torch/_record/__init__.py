"""Traces for optim-parity. They begin in recorder.py."""
