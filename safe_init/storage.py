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

FORMAT = "safe-init-rl certificate"
VERSION = 1


def save_certificate(certificate: Certificate, path: str | PathLike[str]) -> None:
    document = {"format": FORMAT, "version": VERSION, **asdict(certificate)}
    if certificate.action_bounds is not None:
        # JSON has no infinity.
        document["action_bounds"] = [np.where(np.isinf(end), None, end) for end in certificate.action_bounds]
    text = json.dumps(document, default=np.ndarray.tolist, allow_nan=False, indent=1)
    with write_atomically(path) as file:
        file.write(text.encode())


def load_certificate(path: str | PathLike[str]) -> Certificate:
    try:
        document = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise BadData(f"Cannot read a certificate from {path}: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BadData(f"{path} is not a certificate of safe-init-rl.")
    if document.get("version") != VERSION:
        raise BadData(f"{path} has format version {document.get('version')}; this release reads {VERSION}.")
    try:
        certificate = _certificate(document)
    except KeyError as error:
        raise BadData(f"The certificate in {path} lacks {error}.") from error
    except (TypeError, ValueError) as error:
        raise BadData(f"The certificate in {path} is damaged: {error}") from error
    certificate.verify()
    return certificate


def _certificate(document: dict[str, Any]) -> Certificate:
    parts = {field.name: document[field.name] for field in fields(Certificate)}
    model = {field.name: parts["model"][field.name] for field in fields(LureModel)}
    if model["region"] is not None:
        model["region"] = Constraints(**model["region"])
    parts["model"] = LureModel(**model)
    parts["constraints"] = Constraints(**parts["constraints"])
    parts["evidence"] = TypeAdapter(Evidence | None).validate_python(parts["evidence"])
    if parts["action_bounds"] is not None:
        parts["action_bounds"] = tuple(
            [missing if value is None else value for value in end]
            for end, missing in zip(parts["action_bounds"], (-np.inf, np.inf), strict=True)
        )
    return Certificate(**parts)
