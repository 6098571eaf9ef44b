"""The log tutorial and the disc example, typed as a user would type them."""

import re
import shlex
from pathlib import Path

import numpy as np
from matplotlib.image import imread

from safe_init import Certificate, SafetyFilter
from safe_init.cli import main

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("tutorial-log.md", "python")[0], {})
    Path("arm.toml").write_text(blocks("tutorial-log.md", "toml")[0])
    for line in "".join(blocks("tutorial-log.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0, line
    assert blocks("tutorial-log.md", "text")[0] in capsys.readouterr().out
    assert imread("arm.png").std() > 0.05

    # The true arm, let go from rest under the worst proposals, stays within the limits.
    certificate, rng = Certificate.load("arm.json"), np.random.default_rng(1)
    angle = rng.uniform(-0.6, 0.6, 200)
    angle = angle[certificate.contains(angle[:, None])]
    assert len(angle) > 150
    safety, speed, push, peak = SafetyFilter(certificate), 0, rng.choice([-5.0, 5.0], (len(angle), 1)), 0
    for _ in range(60):
        volts = safety.step((angle + rng.normal(0, 0.0005, len(angle)))[:, None], push)[:, 0]
        speed += 0.05 * (10 * np.sin(angle) - 0.5 * speed + 4 * volts)
        angle += 0.05 * speed
        peak = max(peak, np.abs(angle).max())
    assert 0.55 < peak <= 0.6
    assert safety.totals["unexplained"] == safety.totals["violations"] == 0


def test_a_rate_limit_is_given_by_the_actions_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("tutorial-log.md", "python")[0], {})
    Path("arm.toml").write_text(
        blocks("tutorial-log.md", "toml")[0] + "[certify]\nrate_limit = { volts = 4 }"
    )
    assert main(["certify", "arm.csv", "--config", "arm.toml", "-o", "arm.json"]) == 0
    assert Certificate.load("arm.json").memory.max_change.tolist() == [4]


def test_the_reference_config_is_valid(tmp_path, capsys):
    (tmp_path / "plant.toml").write_text(blocks("command-line.md", "toml")[0])
    (tmp_path / "log.csv").write_text("seconds,run,angle,speed,volts\n0,a,0,0,0\n1,a,0,0,0\n")
    assert main(["inspect", str(tmp_path / "log.csv"), "-c", str(tmp_path / "plant.toml")]) == 0
    assert "+1 angle +0.1 speed <= 0.6" in capsys.readouterr().out


def test_the_unbalanced_disc_from_file_to_picture(disc_log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = str(ROOT / "examples/unbalanced_disc.toml")
    assert main(["certify", str(disc_log), "--config", config, "-o", "disc.json"]) == 0
    assert main(["show", "disc.json", str(disc_log), "-o", "disc.png"]) == 0
    certificate = Certificate.load("disc.json")
    assert np.sqrt(np.linalg.inv(certificate.P)[0, 0]) >= 0.3
    assert certificate.risk <= 0.01
    np.testing.assert_array_equal(certificate.constraints.bounds()[1], [0.5, 3])
    assert imread("disc.png").std() > 0.05
