"""Every model under contract: the `CASES` of each module in `families/`."""

from importlib import import_module
from pathlib import Path

CASES = [
    case
    for path in sorted((Path(__file__).parent / "families").glob("*.py"))
    for case in import_module(f"tests.contract.families.{path.stem}").CASES
]
