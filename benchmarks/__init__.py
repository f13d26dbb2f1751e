"""Timings of pyrnn: `python -m benchmarks` and `python -m benchmarks.variants`."""
