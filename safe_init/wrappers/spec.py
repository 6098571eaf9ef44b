"""A certificate among the arguments that an environment's `spec` records."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from safe_init.certificate import Certificate


class CertifiedWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """A wrapper whose `spec` holds its certificate as plain data, since arrays would break `to_json`."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The recipe from which `gym.make` rebuilds the environment with this wrapper."""
        if isinstance(certificate := self._saved_kwargs.get("certificate"), Certificate):
            from safe_init.storage import to_document  # pydantic is slow to import.

            self._saved_kwargs["certificate"] = to_document(certificate)
        return super().spec


def from_spec(certificate: Any) -> Certificate:
    """The certificate that a spec recorded as plain data. Anything else is returned as it is."""
    if not isinstance(certificate, dict):
        return certificate
    from safe_init.storage import from_document

    return from_document(certificate)
