import pytest
import torch
from torch import nn

from pyrnn.examples.common import checkpoint, results
from pyrnn.examples.common.errors import ExampleError


def finish_run(out, text, failure=None):
    with results.staged(out) as folder:
        (folder / "result.txt").write_text(text)
        if failure:
            raise failure


def contents(out):
    files = (path for path in out.rglob("*") if path.is_file())
    return {str(path.relative_to(out)): path.read_text() for path in files}


def test_a_new_run_keeps_every_earlier_one_and_leaves_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for text in "first", "second", "third":
        finish_run(tmp_path, text)
    assert contents(tmp_path) == {
        "notes.txt": "mine",
        "result.txt": "third",
        "earlier/1/result.txt": "first",
        "earlier/2/result.txt": "second",
    }


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_run_that_fails_while_writing_changes_nothing(tmp_path, failure):
    finish_run(tmp_path, "first")
    with pytest.raises(failure):
        finish_run(tmp_path, "half", failure)
    assert contents(tmp_path) == {"result.txt": "first"}


def test_an_unusable_folder_is_refused_before_the_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ExampleError, match=r"cannot write to .*file"):
        finish_run(tmp_path / "file", "", failure=AssertionError)


@pytest.fixture
def saved(tmp_path):
    model = nn.Linear(3, 2)
    checkpoint.save(tmp_path, model, {"in_features": 3, "out_features": 2})
    return model


def test_a_checkpoint_rebuilds_its_model(tmp_path, saved):
    loaded = checkpoint.load(tmp_path, nn.Linear)
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)
    assert not loaded.training


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "has format 2 and this pyrnn reads format 1"),
        ({"model": "Other"}, "its model is Other, not Linear"),
        ({"weights": {}}, "damaged"),
        ({"arguments": {"colour": 1}}, "damaged"),
        ({"pickled object": nn.ReLU()}, "damaged"),
    ],
)
def test_another_kind_of_checkpoint_is_refused(tmp_path, saved, change, message):
    path = tmp_path / "checkpoint.pt"
    torch.save(torch.load(path, weights_only=True) | change, path)
    with pytest.raises(ExampleError, match=message):
        checkpoint.load(tmp_path, nn.Linear)


@pytest.mark.parametrize("kept_bytes", [0, 1, 500, -30])
def test_a_truncated_checkpoint_is_refused(tmp_path, saved, kept_bytes):
    path = tmp_path / "checkpoint.pt"
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(ExampleError, match="damaged"):
        checkpoint.load(tmp_path, nn.Linear)
