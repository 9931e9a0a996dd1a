"""Scaling studies: how the time for generation and training depends on workers and size."""
