"""Pictures of a certificate. Each function draws on the given matplotlib axes, or on new ones."""

from safe_init.plots.bounds import plot_channel, plot_disturbance, plot_slope_density
from safe_init.plots.growth import plot_growth
from safe_init.plots.page import plot_certificate
from safe_init.plots.sets import plot_safe_set

__all__ = [
    "plot_certificate",
    "plot_channel",
    "plot_disturbance",
    "plot_growth",
    "plot_safe_set",
    "plot_slope_density",
]
