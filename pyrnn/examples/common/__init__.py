"""What the examples share: command line, training loop, plots, downloads and results."""
