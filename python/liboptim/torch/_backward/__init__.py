"""Stepping during the backward pass. It begins in handle.py."""
