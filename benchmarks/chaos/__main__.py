"""python -m benchmarks.chaos [refunds] [fulfilment] [--runs 500] [--fulfilments 100] [--seed 1]"""

import argparse
import asyncio
import sys
import time
from functools import partial

from benchmarks.chaos.trial import RUNS_AN_ORDER, trial

parser = argparse.ArgumentParser(description="Put runs through faults, and judge them.")
parser.add_argument("trials", nargs="*", help="refunds or fulfilment; by default both, in turn")
parser.add_argument("--seed", type=int, default=1)
refunds = parser.add_argument_group("refunds")
refunds.add_argument("--runs", type=int, default=500)
refunds.add_argument("--orders", type=int, help=f"by default, one for {RUNS_AN_ORDER} runs")
refunds.add_argument("--unguarded", action="store_true", help="no key, lock, limit or snapshot")
refunds.add_argument("--unprotected", action="store_true", help="retry the plain gateway blindly")
fulfilment = parser.add_argument_group("fulfilment")
fulfilment.add_argument("--fulfilments", type=int, default=100, metavar="ORDERS")
fulfilment.add_argument("--not-atomic", action="store_true", help="undo nothing")
options = parser.parse_args()
if min(options.runs, options.fulfilments, 1 if options.orders is None else options.orders) < 1:
    parser.error("--runs, --orders and --fulfilments must be above zero")
flags = {"protected": not options.unprotected, "guarded": not options.unguarded}
trials = {
    "refunds": partial(trial, options.runs, orders=options.orders, **flags),
    "fulfilment": partial(trial, 0, fulfilments=options.fulfilments, atomic=not options.not_atomic),
}
sizes = {"refunds": f"{options.runs} runs", "fulfilment": f"{options.fulfilments} orders"}
if unknown := set(options.trials) - trials.keys():
    parser.error(f"no trial is named {', '.join(sorted(unknown))}")
print("The faults are on purpose, and so are any tracebacks before the counts.", file=sys.stderr)
failed = False
for name in options.trials or trials:
    began = time.monotonic()
    problems, counts = asyncio.run(trials[name](seed=options.seed))
    print(*(f"{count:5} {what}" for what, count in sorted(counts.items())), sep="\n")
    took = f"{name}: {sizes[name]} in {time.monotonic() - began:.0f} s"
    print(*problems, f"{took}, {len(problems)} problems", sep="\n", flush=True)
    failed |= bool(problems)
sys.exit(failed)
