"""The `safe-init` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from safe_init._util.text import printable
from safe_init.cli.arguments import BAD_INPUT, INTERRUPTED, NOT_CERTIFIED, parse
from safe_init.errors import MAX_MESSAGE_LENGTH, NotCertifiable, SafeInitError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    args = parse(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _report("warning", message)
        try:
            code: int = args.run(args)
            sys.stdout.flush()
            return code
        except NotCertifiable as error:
            _report("not certified", error)
            return NOT_CERTIFIED
        except (SafeInitError, ImportError) as error:
            _report("error", error)
        except BrokenPipeError:
            # The reader has left, as `head` does. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        except KeyboardInterrupt:
            _report("error", "interrupted")
            return INTERRUPTED
    return BAD_INPUT


def _report(kind: str, message: object) -> None:
    """Print one line. The message may come from another library, or quote a file's name."""
    line = " ".join(part.strip() for part in str(message).splitlines())
    print(f"safe-init: {kind}: {printable(line, MAX_MESSAGE_LENGTH)}", file=sys.stderr)
