"""Transitions: the archive that holds them, its audit, and the readers of logs."""
