"""Measurements of pyrnn. `python -m benchmarks --help` names them all."""
