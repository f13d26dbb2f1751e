"""The packages of the ``examples`` extra, which are imported only where they are used."""

from importlib.util import find_spec

from pyrnn.examples.common.errors import ExampleError

HOW_TO_INSTALL = 'run `pip install ".[examples]"` in a clone of pyrnn'


def installed(package: str) -> bool:
    return find_spec(package) is not None


def require(*packages: str) -> None:
    """Stop with installation advice unless all of `packages` can be imported."""
    missing = [package for package in packages if not installed(package)]
    if missing:
        raise ExampleError(f"this needs {' and '.join(missing)}: {HOW_TO_INSTALL}")
