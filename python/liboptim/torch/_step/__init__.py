"""A step: from the optimizer's groups to the library's calls. It begins in stepper.py."""
