"""Gradients: the kinds that the library reads, and the stand-ins for those that are freed."""
