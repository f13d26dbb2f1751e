"""Training programs to run and to read: ``python -m pyrnn.examples.NAME --help``."""
