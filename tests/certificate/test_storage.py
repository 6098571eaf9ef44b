"""Certificates in files, pickles and copies."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import safe_init as si
from safe_init.storage import from_document, to_document
from tests.filters.plants import certified
from tests.oracles.worst_case import boundary_states

FORMAT_1 = Path(__file__).parent / "certificate-format-1.json"
WITH_VERTICES, UNDER_POLICY, ELLIPSOID = (2, 2, True, True), (7, 3, True, True), (3, 1, True, False)


@pytest.mark.parametrize(
    "kind", [WITH_VERTICES, UNDER_POLICY, ELLIPSOID, (1, 1, True, True), (2, 2, False, True)]
)
def test_every_kind_of_copy_filters_alike(kind, tmp_path):
    certificate, rng = certified(*kind), np.random.default_rng(0)
    x = boundary_states(certificate, 20, rng)
    proposed = certificate.u_eq + rng.normal(size=(20, kind[1]))
    expected = certificate.filter(x, proposed)
    certificate.save(tmp_path / "c.json")
    loaded = si.Certificate.load(tmp_path / "c.json")
    for other in (loaded, pickle.loads(pickle.dumps(certificate)), copy.deepcopy(certificate)):
        assert np.array_equal(other.filter(x, proposed), expected)
        assert to_document(other) == to_document(certificate)
        assert not other.K.flags.writeable


def test_open_action_bounds_and_names_survive():
    named = replace(
        certified(*ELLIPSOID), action_bounds=([-np.inf], [9]), state_names=("θ", 'a "b"', "c"), dt=0.1
    )
    loaded = from_document(json.loads(json.dumps(to_document(named), allow_nan=False)))
    assert np.array_equal(loaded.action_bounds, [[-np.inf], [9]])
    assert (loaded.state_names, loaded.dt) == (named.state_names, 0.1)


def test_format_1_loads_and_filters_without_the_heavy_libraries():
    script = f"""
import sys, safe_init as si
certificate = si.Certificate.load({str(FORMAT_1)!r})
assert certificate.contains([0.3, 0]) and not certificate.contains([0.45, 1.5]) and certificate.risk < 0.01
assert certificate.filter([0, 0], [1.5]) == 1.5 and certificate.filter([0.38, 0], [2]) < 0
assert not {{"cvxpy", "sklearn", "torch", "pandas", "matplotlib"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def scale(part, key, factor):
    part[key] = (np.array(part[key]) * factor).tolist()


def grow(document):
    scale(document["polytope"], "H", 1 / 1.05)
    if document["polytope"]["vertices"]:
        scale(document["polytope"], "vertices", 1.05)
        scale(document["polytope"], "actions", 1.05)


def keep_faces(document, keep):
    document["polytope"]["H"] = [face for i, face in enumerate(document["polytope"]["H"]) if keep(i, face)]


EDITS = {
    "a larger polytope": grow,
    "half the faces": lambda d: keep_faces(d, lambda i, face: i < len(d["polytope"]["H"]) / 2),
    "an open side": lambda d: keep_faces(d, lambda i, face: face[0] < 0),
    "blank faces": lambda d: scale(d["polytope"], "H", 0),
    "huge faces": lambda d: scale(d["polytope"], "H", 1e300),
    "a larger ellipsoid": lambda d: scale(d, "P", 0.5),
    "another policy": lambda d: scale(d, "K", -1),
    "a larger constant": lambda d: scale(d["model"], "lipschitz", 3),
    "more disturbance": lambda d: d["model"].update(disturbance=0.05),
}


@pytest.mark.parametrize("kind", [WITH_VERTICES, UNDER_POLICY])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_breaks_the_proof_is_refused(kind, edit):
    document = to_document(certified(*kind))
    EDITS[edit](document)
    with pytest.raises(si.NotCertifiable, match="does not hold"):
        from_document(document)


@pytest.mark.parametrize(
    "edit",
    [
        lambda polytope: scale(polytope, "actions", 0),
        lambda polytope: scale(polytope, "vertices", 0.9),
        lambda polytope: polytope.update(vertices=polytope["vertices"][1:], actions=polytope["actions"][1:]),
        lambda polytope: polytope.update(vertices=None, actions=None),
    ],
)
def test_every_vertex_needs_its_own_safe_action(edit):
    document = to_document(certified(*WITH_VERTICES))
    edit(document["polytope"])
    with pytest.raises(si.NotCertifiable, match="its safe set"):
        from_document(document)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.update(version=4), "format version 4"),
        (lambda d: d.pop("polytope"), "lacks 'polytope'"),
        (lambda d: d.update(polytope=3), "damaged"),
        (lambda d: d.update(state_names=[1, 2]), "damaged"),
        (lambda d: d["polytope"].update(actions=None), "both its vertices and their actions"),
        (lambda d: d["polytope"].update(H=[[1, 2, 3]] * 9), "shape"),
        (lambda d: scale(d["polytope"], "H", np.nan), "NaN"),
    ],
)
def test_a_damaged_file_names_its_fault(edit, message, tmp_path):
    document = to_document(certified(*WITH_VERTICES))
    edit(document)
    (tmp_path / "c.json").write_text(json.dumps(document))
    with pytest.raises(si.BadData, match=message):
        si.Certificate.load(tmp_path / "c.json")


@pytest.mark.parametrize(
    "content", [b"", b"\xff\x00", b"[]", b'{"format": "other"}', b"[" * 100_000], ids=len
)
def test_other_files_are_refused(content, tmp_path):
    (tmp_path / "c.json").write_bytes(content)
    with pytest.raises(si.BadData, match=r"c\.json"):
        si.Certificate.load(tmp_path / "c.json")


def test_a_predictive_certificate_of_format_2_opens_and_filters():
    certificate = si.Certificate.load(FORMAT_1.with_name("certificate-format-2.json"))
    assert certificate.contains([[0.0, 0.0], [-0.5, 0.5], [0.5, 0.0]]).tolist() == [True, True, False]
    safety, x = si.SafetyFilter(certificate), np.zeros(2)
    for _ in range(10):
        x = x + 0.1 * safety.step(x, [1.0, 0.0])
        assert np.hypot(x[0] - 0.5, x[1]) > 0.25
    assert x[0] > 0.15
    assert str(from_document(to_document(certificate))) == str(certificate)
