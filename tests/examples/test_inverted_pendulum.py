import pytest

from examples.inverted_pendulum import main


@pytest.mark.filterwarnings("error::safe_init.BreachWarning")
def test_mujocos_pendulum_never_falls_and_is_free_to_tilt():
    bare, shielded = main(steps=3000)
    assert bare.falls > 10
    assert shielded.falls == 0
    assert shielded.tilt >= 0.05
