"""Plays many seeds, or shows the traces of one."""

import argparse
import gc
import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.simulation.play import kind_of, play
from stepwell.cli import reports
from stepwell.schemas.reservations import RECOVERY_PREFIX
from stepwell.schemas.undo import UNDO_PREFIX

REPORT_EVERY = 5000


def summary(seed: int, guarded: bool) -> tuple[list[str], int, Counter[str]]:
    """The broken promises, how many runs a client started, and what befell them."""
    played = play(seed, guarded=guarded)
    traces, seen = played.traces, played.faults
    others = [trace for trace in traces if not trace.run_id.startswith(RECOVERY_PREFIX)]
    runs = [t for t in others if not (t.parent or t.run_id.startswith(UNDO_PREFIX))]
    for trace in others:
        seen.update({trace.status, *(event.type for event in trace.events)})
    seen["recovery run"] = len(traces) - len(others)
    seen["undo run"] = sum(trace.run_id.startswith(UNDO_PREFIX) for trace in traces)
    seen[kind_of(seed)] = len(runs)
    return played.broken, len(runs), seen


def show(seed: int, guarded: bool) -> bool:
    played = play(seed, guarded=guarded)
    for trace in played.traces:
        reports.trace(trace, hints=False)
    print("\n".join(played.broken) or "Every promise held.")
    return not played.broken


def search(first: int, wanted: int, jobs: int, guarded: bool) -> bool:
    """Plays seeds in order, until they have had this many runs between them."""
    gc.freeze()
    gc.set_threshold(100_000)
    began, seeds, runs, failed, seen = time.monotonic(), 0, 0, 0, Counter[str]()
    flag, enough = "" if guarded else " --unguarded", range(first, first + wanted)
    pool = ProcessPoolExecutor(jobs)
    try:
        for broken, count, kinds in pool.map(
            partial(summary, guarded=guarded), enough, chunksize=10
        ):
            if broken:
                failed += 1
                print(
                    f"{broken[0]}\n  make simulate ARGS='--seed {first + seeds}{flag}'", flush=True
                )
            seeds, runs = seeds + 1, runs + count
            seen.update(kinds)
            if runs % REPORT_EVERY < count:
                print(f"{runs:,} runs, {seeds:,} seeds, {failed} failed", flush=True)
            if runs >= wanted:
                break
    finally:
        pool.shutdown(cancel_futures=True)
    print("Faults, and runs with each ending and event:")
    print(*(f"{count:9,} {kind}" for kind, count in seen.most_common()), sep="\n")
    took = f"{runs:,} runs of {seeds:,} seeds in {time.monotonic() - began:.0f} s."
    print(f"{took} {failed} seeds broke a promise.")
    return not failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="make simulate ARGS=", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="agent runs, over all seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    parser.add_argument("--seed", type=int, help="play only this one, and print its traces")
    parser.add_argument(
        "--unguarded", action="store_true", help="take key, lock, limits, snapshot and atomic off"
    )
    given = parser.parse_args()
    if given.runs < 1:
        parser.error("--runs must be above zero")
    if given.seed is None:
        held = search(given.first, given.runs, given.jobs, not given.unguarded)
    else:
        held = show(given.seed, not given.unguarded)
    raise SystemExit(not held)


if __name__ == "__main__":
    main()
