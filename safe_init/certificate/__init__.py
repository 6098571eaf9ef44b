"""A certificate, its proofs, its summary and its run-time filter."""

from safe_init.certificate.certificate import Certificate

__all__ = ["Certificate"]
