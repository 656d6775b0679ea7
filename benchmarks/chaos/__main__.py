"""python -m benchmarks.chaos [--runs 500] [--seed 1] [--unprotected]"""

import argparse
import asyncio
import sys

from benchmarks.chaos.trial import trial

parser = argparse.ArgumentParser(description="Put refund runs through faults, and judge them.")
parser.add_argument("--runs", type=int, default=500)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--unprotected", action="store_true", help="retry the plain gateway blindly")
options = parser.parse_args()
if options.runs < 1:
    parser.error("--runs must be above zero")
print("The faults are on purpose, and so are any tracebacks before the counts.", file=sys.stderr)
problems, counts = asyncio.run(trial(options.runs, options.seed, protected=not options.unprotected))
print(*(f"{count:5} {what}" for what, count in sorted(counts.items())), sep="\n")
print(*problems, f"{options.runs} runs, {len(problems)} problems", sep="\n")
sys.exit(bool(problems))
