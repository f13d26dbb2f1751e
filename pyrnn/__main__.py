"""`python -m pyrnn` prints what this installation uses."""

import argparse

from pyrnn import info

if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m pyrnn", description=__doc__).parse_args()
    print(info())
