"""Constraints, polytopes and ellipsoids: all the geometry."""
