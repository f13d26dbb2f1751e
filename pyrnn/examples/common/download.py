"""Fetch a data set once into the user's cache, checking every file's SHA-256."""

import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pyrnn.examples.common import extras
from pyrnn.examples.common.errors import ExampleError

CACHE_VARIABLE = "PYRNN_DATA"


@dataclass(frozen=True)
class Source:
    """Files under one address. `folder` is their place in the cache."""

    folder: str
    base_url: str
    sha256: Mapping[str, str]


def fetch(source: Source) -> Path:
    """Return the folder that holds the files, after downloading any that is absent or damaged."""
    extras.require("pooch")
    import pooch

    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("pyrnn")).expanduser()
    folder = cache / source.folder
    for name, sha256 in source.sha256.items():
        try:
            pooch.retrieve(source.base_url + name, f"sha256:{sha256}", fname=name, path=folder)
        # Network errors are OSErrors; a wrong checksum is a ValueError.
        except (OSError, ValueError) as error:
            advice = _how_to_fetch_by_hand(source, name, folder)
            raise ExampleError(f"could not download {name}: {error}\n{advice}") from error
    return folder


def _how_to_fetch_by_hand(source: Source, name: str, folder: Path) -> str:
    lines = [f"Fetch {source.base_url}{name}", f"and save it as {folder / name}"]
    absent = [other for other in source.sha256 if other != name and not (folder / other).exists()]
    if absent:
        lines.append(f"Do the same for {textwrap.shorten(', '.join(absent), width=300)}")
    return "\n".join([*lines, "Or give a copy of the data with --data."])
