"""The --out folder, which changes only when a run has finished and never loses an earlier run."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pyrnn.examples.common.errors import ExampleError


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield an empty folder whose files move to `out` if the block ends without an error.

    Enter it before training, so that a folder that cannot be written costs no waiting.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
        # Inside `out`, because a rename is atomic only within one file system.
        staging = tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out)
    except OSError as error:
        raise ExampleError(f"cannot write to {out} ({error.strerror}): change --out") from error
    with staging as folder:
        yield Path(folder)
        _publish(sorted(Path(folder).iterdir()), out)


def write_metrics(folder: Path, metrics: Mapping[str, Any]) -> None:
    text = json.dumps(metrics, indent=2, allow_nan=False, default=str)
    (folder / "metrics.json").write_text(text + "\n", encoding="utf-8")


def _publish(files: list[Path], out: Path) -> None:
    replaced = [out / file.name for file in files if (out / file.name).exists()]
    note = f" (the run before is now in {_archive(replaced, out)})" if replaced else ""
    for file in files:
        # Otherwise a power cut could leave the new name on an empty file.
        with file.open("rb") as written:
            os.fsync(written.fileno())
        file.replace(out / file.name)
    print(f"Saved {', '.join(file.name for file in files)} in {out}{note}")


def _archive(files: list[Path], out: Path) -> Path:
    taken = [int(path.name) for path in out.glob("earlier/*") if path.name.isdecimal()]
    folder = out / "earlier" / str(max(taken, default=0) + 1)
    folder.mkdir(parents=True)
    for file in files:
        shutil.copy2(file, folder)
    return folder
