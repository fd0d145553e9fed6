"""The checks that are too long for CI. Run `python -m longrun --help` from the repository's root."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The long run borrows scenarios from the tests, and they import the tests' helpers.
sys.path.append(str(ROOT / "tests"))
