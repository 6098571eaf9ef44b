"""Certificates as dictionaries of plain JSON types, for keeping them inside other files."""

from typing import Any

from safe_init.certificate import Certificate
from safe_init.certificate.document import decode, encode


def to_document(certificate: Certificate) -> dict[str, Any]:
    """What `Certificate.save` would write, as a dictionary.

    Args:
        certificate: the certificate to describe.

    Returns:
        The document of docs/formats.md, in plain JSON types.

    Example:
        >>> import safe_init as si
        >>> model = si.LureModel(A=1.1, B=0.5, G=1, Cq=1, lipschitz=0.05)
        >>> to_document(si.design(model, si.Constraints.box(-1, 1, -1, 1)))["format"]
        'safe-init-rl certificate'
    """
    return encode(certificate.__getstate__())


def from_document(document: Any, source: str = "the document") -> Certificate:
    """The certificate that `to_document` described, in this release or an earlier one.

    Args:
        document: the dictionary.
        source: what to call it in messages.

    Returns:
        The certificate, verified.

    Raises:
        BadData: the document is malformed, or from a newer release.
        NotCertifiable: its proof does not hold.

    Example:
        >>> import safe_init as si
        >>> model = si.LureModel(A=1.1, B=0.5, G=1, Cq=1, lipschitz=0.05)
        >>> certificate = si.design(model, si.Constraints.box(-1, 1, -1, 1), alpha=0.9)
        >>> from_document(to_document(certificate)).alpha
        0.9
    """
    certificate = decode(document, source, Certificate)
    certificate.verify()
    return certificate
