"""Certifying again as steps accumulate, so that the safe set grows."""
