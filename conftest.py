"""What the examples in docstrings may take for granted."""

import numpy as np
import pytest

import safe_init as si


@pytest.fixture(scope="session")
def _example_names():
    model = si.LureModel(A=1.1, B=0.5, G=1, Cq=1, lipschitz=0.05)
    certificate = si.design(model, si.Constraints.box(-1, 1, -1, 1))
    return {"np": np, "si": si, "model": model, "certificate": certificate}


@pytest.fixture(autouse=True)
def _doctest_setting(request):
    """Each example runs in an empty folder, with the model and certificate of `Certificate`'s own example."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(request.getfixturevalue("_example_names"))
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
