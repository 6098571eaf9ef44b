"""Pictures of certificates with memory."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import safe_init as si
from safe_init.plots import plot_certificate, plot_channel, plot_disturbance
from tests.oracles.rig_env import RIGS, certified
from tests.oracles.rigs import PENDULUM
from tests.plots.test_plots import drawn


@pytest.mark.parametrize("name", RIGS)
def test_residuals_come_from_the_history(name):
    certificate, archive = certified(name)
    ax = plot_disturbance(certificate, archive, state=certificate.n_states - 1, ax=Figure().add_subplot())
    residuals = drawn(ax, "data").get_offsets()[:, 1]
    assert len(residuals) == (certificate.covers(archive) & certificate.check(archive)).sum() > 500
    # With no history they would be up to 0.2 for the speed, and 0.05 for the position.
    assert residuals.std() <= 2.5 * RIGS[name].sensor + 1e-6
    assert np.abs(residuals).max() <= drawn(ax, "bound").get_paths()[0].vertices[:, 1].max() + 1e-6


@pytest.mark.parametrize("name", ["noise", "position"])
def test_the_summary_fits_on_the_page(name):
    figure = plot_certificate(*certified(name))
    figure.savefig(io.BytesIO(), format="png", dpi=100)
    assert figure.axes[0].get_title() == "Safe starts"
    assert figure.texts[0].get_window_extent().y0 > 0


def test_a_delayed_action_does_not_blur_the_nonlinearity():
    rig = PENDULUM.but(delay=1)
    archive = rig.log(0, seconds=100)
    ax = plot_channel(si.certify(archive, rig.constraints), archive, ax=Figure().add_subplot())
    q, phi = drawn(ax, "data").get_offsets().T
    assert np.abs(phi - np.polyval(np.polyfit(q, phi, 3), q)).max() < 0.05 * np.abs(phi).max()
