import json
import math
import subprocess
import sys

import pytest

import pyrnn
from pyrnn.examples import demo
from pyrnn.examples.common import checkpoint

WITHOUT_THE_EXTRA = """
import runpy, sys
sys.modules.update(matplotlib=None, pooch=None, tqdm=None)
runpy.run_module("pyrnn.examples.demo", run_name="__main__")
"""


def test_both_libraries_learn_the_same(tmp_path):
    demo.main(["--tones", "256", "--epochs", "3", "--out", str(tmp_path)])
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    theirs, ours = metrics["torch.nn"], metrics["pyrnn"]
    for loss in "training_loss", "validation_loss":
        assert ours[loss] == pytest.approx(theirs[loss], rel=1e-3)
    assert ours["training_loss"] < math.log(demo.PITCHES)
    assert metrics["speedup"] == theirs["seconds"] / ours["seconds"]
    assert type(checkpoint.load(tmp_path, demo.PitchClassifier).lstm) is pyrnn.LSTM
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_without_the_extra_only_the_plot_is_skipped(tmp_path):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, "--tones", "32", "--epochs", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    (notice,) = (line for line in result.stdout.splitlines() if "plot" in line)
    assert 'pip install ".[examples]"' in notice
    written = sorted(path.name for path in (tmp_path / "runs" / "demo").iterdir())
    assert written == ["checkpoint.pt", "metrics.json"]
