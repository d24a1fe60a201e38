"""Gradients: the kinds that the library reads, and the stand-in for one that has been freed."""
