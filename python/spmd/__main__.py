"""The `spmd` command: it hands over to the program that comes with the package."""

import os
import sys

from spmd._checks import PROGRAMS


def main() -> None:
    program = str(PROGRAMS / "spmd")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
