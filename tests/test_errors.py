import pickle

import numpy as np
import pytest

from safe_init import errors
from safe_init._util.text import printable

KINDS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, Exception)]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("θ (°C) 角度", "θ (°C) 角度"),
        ("a\x1b[31mb", r"a\x1b[31mb"),
        ("a\r\nb\t\x00\x9b", r"a\r\nb\t\x00\x9b"),
        ("a\u202eb\u2066\u2028", r"a\u202eb\u2066\u2028"),
        ("a\udcb0", r"a\udcb0"),
        ("a" * 60, "a" * 60),
        ("a" * 1000 + "z", "a" * 39 + "…" + "a" * 19 + "z"),
    ],
)
def test_text_is_shown_as_text(text, shown):
    assert printable(text) == shown


def test_any_text_becomes_short_and_printable_and_then_stays_as_it_is():
    rng = np.random.default_rng(0)
    for most in range(1, 200):
        text = "".join(map(chr, rng.integers(rng.choice([128, 0x3000, 0x110000]), size=rng.integers(300))))
        shown = printable(text, most)
        assert len(shown) <= most
        assert shown.isprintable()
        assert printable(shown, most) == shown


@pytest.mark.parametrize("kind", KINDS)
def test_every_message_fits_a_screen_and_keeps_its_advice(kind):
    error = kind("The column " + "\x1b[2J\n" * 100_000 + " is wrong. Rename it.")
    assert len(str(error)) <= 24 * 80
    assert str(error).isprintable()
    assert str(error).startswith(r"The column \x1b[2J\n")
    assert str(error).endswith("Rename it.")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
