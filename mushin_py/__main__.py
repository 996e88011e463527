"""`python -m mushin_py doctor`."""

import argparse
import sys

from mushin_py._runtime.doctor import examine

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m mushin_py")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="try each OpenCL device, and say how to mend what fails")
    parser.parse_args()
    sys.exit(0 if examine() else 1)
