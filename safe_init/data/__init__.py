"""Transitions: recording, collecting, reading and auditing them."""
