"""Estimates of a Lipschitz constant from samples."""
