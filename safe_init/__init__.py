"""Certified policies from logged transitions, to seed and shield reinforcement-learning agents."""

import lazy_loader

# Names load on first use, so that shielding never pays for cvxpy, scikit-learn or pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
