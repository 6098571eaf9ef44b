"""What the library raises, and warns of."""


class SafeInitError(Exception):
    """Base of every error that the library raises on purpose."""


class BadData(SafeInitError, ValueError):
    """An argument, an archive or a file is malformed, or does not fit the others."""


class NotCertifiable(SafeInitError, ValueError):
    """The input is well formed, but no certificate follows from it, or a given one does not hold."""


class SolverFailed(NotCertifiable):
    """The solver gave no usable answer, so it is not known whether a certificate exists."""


class UnsafeState(SafeInitError, RuntimeError):
    """The plant is outside the safe set, or has broken the model."""


class NotEnoughData(NotCertifiable, BadData):
    """The archive is too short, or leaves out places that a certificate would have to cover."""


class BreachWarning(UserWarning):
    """The plant has broken the certified model, or is outside the safe set."""
