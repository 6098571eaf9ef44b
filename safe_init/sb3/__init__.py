"""Seeding and shielding for Stable-Baselines3 agents. Everything that needs torch lives here."""

import lazy_loader

try:
    import stable_baselines3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"safe_init.sb3 needs Stable-Baselines3 and torch, but {error.name} is not installed. "
        'In a clone of safe-init-rl, run: pip install ".[sb3]"',
        name=error.name,
    ) from error

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
