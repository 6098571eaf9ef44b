"""What the library raises, and warns of.

Messages quote users' files, so every one is made safe to print here, whoever wrote it: it is one paragraph,
no longer than a screen, with each control character shown as an escape.
"""

MAX_MESSAGE_LENGTH = 1800  # A terminal of 24 lines by 80 columns holds 1,920 characters.


def escape_and_shorten(text: str, most: int) -> str:
    """`text` with unprintable characters as escapes, and its middle left out if it is longer than `most`.

    The end is kept because that is where a message says what to do, and where names differ.
    """
    ends = text if len(text) <= 2 * most else text[:most] + text[-most:]
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in ends)
    if len(shown) <= most:
        return shown
    tail = most // 3
    return f"{shown[: most - tail - 1]}…{shown[len(shown) - tail :]}"


class _PrintableMessage(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(
            *(escape_and_shorten(arg, MAX_MESSAGE_LENGTH) if isinstance(arg, str) else arg for arg in args)
        )


class SafeInitError(_PrintableMessage):
    """Base of every error that the library raises on purpose.

    Example:
        >>> try:
        ...     si.Constraints.box(1, -1, -1, 1)
        ... except si.SafeInitError as error:
        ...     print(type(error).__name__)
        BadData
    """


class BadData(SafeInitError, ValueError):
    """An argument, an archive or a file is malformed, too large, or does not fit the others.

    Example:
        >>> si.Archive([0.0, np.nan], [1.0, 1.0], [0.5, 0.0])
        Traceback (most recent call last):
        safe_init.errors.BadData: x holds NaN at index [1].
    """


class NotCertifiable(SafeInitError, ValueError):
    """The input is well formed, but no certificate follows from it, or a given one does not hold.

    Example:
        >>> no_input = si.LureModel(A=1.1, B=0, G=1, Cq=1, lipschitz=0.05)
        >>> si.design(no_input, si.Constraints.box(-1, 1, -1, 1))  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        safe_init.errors.NotCertifiable: ...
    """


class SolverFailed(NotCertifiable):
    """The solver gave no usable answer, so it is not known whether a certificate exists.

    Example:
        Code that handles a refusal handles this too.

        >>> issubclass(SolverFailed, NotCertifiable)
        True
    """


class NotEnoughData(NotCertifiable, BadData):
    """The archive is too short, or leaves out places that a certificate would have to cover.

    Example:
        >>> two_steps = si.Archive([0.0, 0.5], [1.0, -1.0], [0.5, 0.0])
        >>> si.certify(two_steps, si.Constraints.box(-1, 1, -1, 1))  # doctest: +IGNORE_EXCEPTION_DETAIL
        Traceback (most recent call last):
        safe_init.errors.NotEnoughData: ...
    """


class UnsafeState(SafeInitError, RuntimeError):
    """The plant is outside the safe set, or has made a step that the certified model does not allow.

    Example:
        It is about the plant and not about an argument, so `except ValueError` does not hide it.

        >>> issubclass(UnsafeState, ValueError)
        False
    """


class BreachWarning(_PrintableMessage, UserWarning):
    """The plant has made a step that the certified model does not allow, or is outside the safe set.

    Example:
        To stop at the first one:

        >>> import warnings
        >>> warnings.simplefilter("error", si.BreachWarning)
    """


class SmallSafeSetWarning(_PrintableMessage, UserWarning):
    """`certify` succeeded, but the safe set is so small a share of the limits that it may block the task.

    Example:
        Where that is expected:

        >>> import warnings
        >>> warnings.simplefilter("ignore", si.SmallSafeSetWarning)
    """
