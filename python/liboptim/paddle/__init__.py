"""Replacements for the Adam and AdamW of paddle.optimizer."""

from liboptim.paddle._optimizers import Adam, AdamW

__all__ = ["Adam", "AdamW"]

Adam.__module__ = AdamW.__module__ = __name__
