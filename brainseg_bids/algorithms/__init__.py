"""Numerical algorithms on NumPy arrays, without image geometry or I/O."""
