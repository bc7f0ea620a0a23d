"""`python -m vramplan` runs the command, wherever it was installed."""

import subprocess
import sys

from ._program import find

if __name__ == "__main__":
    sys.exit(subprocess.call([find(), *sys.argv[1:]]))
