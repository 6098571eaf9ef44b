"""Shielding, recording and seeding, for every kind of environment."""
