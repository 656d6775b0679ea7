"""A short `make chaos`."""

import pytest

from benchmarks.chaos.trial import trial

pytestmark = [pytest.mark.server, pytest.mark.timeout(500)]


async def test_no_fault_makes_a_write_happen_twice_or_a_result_untrue():
    problems, counts = await trial(60, seed=1, orders=20, fulfilments=6)
    assert problems == []
    injected = ["worker killed", "worker frozen", "Temporal restarted", "PostgreSQL restarted"]
    injected += ["open run reset", "run started with after", "order changed during its review"]
    injected += ["gateway committed, then failed", "decision came twice"]
    injected += ["refund paid", "call found its refund made"]
    injected += ["shipment refused", "order ended wholly undone", "model claimed an undone write"]
    assert [fault for fault in injected if not counts[fault]] == []


async def test_the_judge_finds_what_keys_limits_and_snapshots_prevent():
    problems, _ = await trial(20, seed=1, orders=10, guarded=False, faults=False)
    kinds = {problem.partition(":")[0] for problem in problems}
    assert kinds >= {"order paid twice", "cap passed", "stale approval"}


async def test_the_judge_finds_the_duplicates_of_a_blind_retry_and_orders_left_in_part():
    broken = {"protected": False, "atomic": False}
    problems, _ = await trial(30, seed=1, orders=30, fulfilments=3, faults=False, **broken)
    assert any(problem.startswith("left in part") for problem in problems)
    assert any("order paid twice" in problem for problem in problems)
    assert any("untrue result" in problem for problem in problems)
