"""Comparison runs: plain, seeded and shielded agents on the same problems, from the same starts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
