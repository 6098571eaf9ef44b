"""Certificates as versioned JSON."""

import json
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from safe_init._files import write_atomically
from safe_init.certificate import Certificate
from safe_init.constraints import Constraints
from safe_init.errors import BadData
from safe_init.evidence import Evidence
from safe_init.model import LureModel
from safe_init.polytope import Polytope

FORMAT = "safe-init-rl certificate"
VERSION = 1


def save_certificate(certificate: Certificate, path: str | PathLike[str]) -> None:
    document = to_document(certificate)
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    with write_atomically(path) as file:
        file.write(f"{{\n{lines}\n}}\n".encode())


def load_certificate(path: str | PathLike[str]) -> Certificate:
    try:
        document = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadData(f"Cannot read a certificate from {path}: {error}") from error
    return from_document(document, source=str(path))


def to_document(certificate: Certificate) -> dict[str, Any]:
    """The certificate in plain JSON types."""
    document = {"format": FORMAT, "version": VERSION, **asdict(certificate)}
    if certificate.action_bounds is not None:
        # JSON has no infinity.
        document["action_bounds"] = [
            [None if np.isinf(value) else value for value in end] for end in certificate.action_bounds
        ]
    return json.loads(json.dumps(document, default=lambda array: array.tolist(), allow_nan=False))


def from_document(document: Any, source: str = "the document") -> Certificate:
    """The certificate that `to_document` described, verified."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BadData(f"{source} is not a certificate of safe-init-rl.")
    if document.get("version") != VERSION:
        raise BadData(f"{source} has format version {document.get('version')}; this release reads {VERSION}.")
    try:
        certificate = _certificate(document)
    except KeyError as error:
        raise BadData(f"The certificate in {source} lacks {error}.") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise BadData(f"The certificate in {source} is damaged: {error}") from error
    certificate.verify()
    return certificate


def _certificate(document: dict[str, Any]) -> Certificate:
    parts = {field.name: document[field.name] for field in fields(Certificate)}
    model = {field.name: parts["model"][field.name] for field in fields(LureModel)}
    if model["region"] is not None:
        model["region"] = Constraints(**model["region"])
    parts["model"] = LureModel(**model)
    parts["constraints"] = Constraints(**parts["constraints"])
    if parts["polytope"] is not None:
        parts["polytope"] = Polytope(**parts["polytope"])
    parts["evidence"] = TypeAdapter(Evidence | None).validate_python(parts["evidence"])
    for name in ("state_names", "action_names"):
        parts[name] = TypeAdapter(tuple[str, ...]).validate_python(parts[name])
    parts["dt"] = TypeAdapter(float | None).validate_python(parts["dt"])
    if parts["action_bounds"] is not None:
        parts["action_bounds"] = tuple(
            [missing if value is None else value for value in end]
            for end, missing in zip(parts["action_bounds"], (-np.inf, np.inf), strict=True)
        )
    return Certificate(**parts)
