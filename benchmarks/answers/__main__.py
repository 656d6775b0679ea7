"""How often do the checks of an answer err?

    python -m benchmarks.answers [--answers FILE] [--conversations FILE]

docs/reference/figures.md gives the form of both files, and the method.
"""

import argparse
import asyncio
import json
from pathlib import Path
from typing import Any

from benchmarks.answers import chance, hard_answers, turns


def rows_of(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description="Count the errors of the checks of answers.")
    parser.add_argument("--answers", type=Path, help="labelled answers, one to a line")
    parser.add_argument("--conversations", type=Path, help="tau-bench conversations")
    options = parser.parse_args()
    if not (paths := [path for path in (options.answers, options.conversations) if path]):
        parser.error("Give --answers, --conversations or both.")
    if missing := [path for path in paths if not path.is_file()]:
        parser.error(f"{missing[0]} is not a file")
    if options.answers:
        print(*asyncio.run(hard_answers.report(rows_of(options.answers))), sep="\n", flush=True)
    if options.conversations:
        recorded = [turn for row in rows_of(options.conversations) for turn in turns.of(row)]
        print(*turns.report(recorded), *chance.report(recorded), sep="\n")


if __name__ == "__main__":
    main()
