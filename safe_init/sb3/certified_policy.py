"""The certified policy as a torch module."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from numpy.typing import ArrayLike
from torch import nn

from safe_init.certificate import Certificate


class Feedback(Protocol):
    """What the module reads from a certificate."""

    @property
    def K(self) -> ArrayLike: ...

    @property
    def x_eq(self) -> ArrayLike: ...

    @property
    def u_eq(self) -> ArrayLike: ...


class CertifiedPolicy(nn.Module):
    """u = u_eq + K (x − x_eq) on the last axis: differentiable in x, with nothing to train.

    It computes in float64, since x − x_eq may cancel most digits, and answers in the type of `x`. A discrete
    action is not rounded to its level.

    Args:
        certificate: Supplies K, x_eq and u_eq.

    Example:
        >>> u = CertifiedPolicy(certificate)(torch.tensor([[0.1], [-0.2]]))
        >>> np.allclose(u, certificate.policy([[0.1], [-0.2]]))
        True
    """

    K: torch.Tensor
    x_eq: torch.Tensor
    u_eq: torch.Tensor
    angles: Sequence[int] = ()

    def __init__(self, certificate: Feedback) -> None:
        super().__init__()
        feedback = certificate.at_start if isinstance(certificate, Certificate) else certificate
        for name in ("K", "x_eq", "u_eq"):
            self.register_buffer(name, torch.tensor(getattr(feedback, name), dtype=torch.float64))
        self.angles = list(
            certificate.angles.indices
            if isinstance(certificate, Certificate)
            else getattr(certificate, "angles", ())
        )

    def deviation(self, x: torch.Tensor) -> torch.Tensor:
        """x − x_eq in float64, with each angle taken the short way round."""
        deviation = x.to(self.K.dtype) - self.x_eq
        if self.angles:
            turns = torch.zeros_like(deviation)
            turns[..., self.angles] = torch.round(deviation.detach()[..., self.angles] / math.tau)
            deviation = deviation - math.tau * turns
        return deviation

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The actions, of shape (..., inputs), for states of shape (..., states). They are not clipped."""
        u = self.u_eq + self.deviation(x) @ self.K.T
        return u.to(x.dtype) if x.is_floating_point() else u
