"""Adam and AdamW from a C library. `liboptim.torch` has the optimizers for PyTorch."""
