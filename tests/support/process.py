"""Runs Python in a fresh process, for what is settled at import or involves a fork."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]


def python(*arguments, **environment):
    """`support` is importable there. The time limit only turns a deadlock into a failure."""
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=TESTS,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def output_of(*arguments, **environment):
    process = python(*arguments, **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout
