"""Arithmetic on the arrays of one block. Compiled, float32, and free of the GIL."""
