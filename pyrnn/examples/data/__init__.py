"""One module for each data set: where it comes from, how it is read and how it is split."""
