"""Gaussian-process regression of one channel, with the choice of its inputs."""
