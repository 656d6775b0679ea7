"""The seeded simulation: the promises hold, and it would notice if they did not."""

from decimal import Decimal

import pytest

from benchmarks.simulation.play import play_alone, play_competing, play_fulfilment
from stepwell.activities import claim_checks, partial_groups
from stepwell.activities.late_commits import LateCommits
from stepwell.activities.reservations import recovery, reserver
from stepwell.loop.reducer import undo as undo_reducer
from stepwell.loop.rules import approval_basis, reviews, undo, writes
from stepwell.store import limit_uses
from stepwell.store.reservations import Reservations
from stepwell.workflows import signals, tool_calls
from tests.helpers import events


def endings_and_events(played):
    return {kind for t in played.traces for kind in (t.status, *(e.type for e in t.events))}


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_random_runs_keep_every_promise(first):
    seen = set()
    for seed in range(first, first + 100, 2):
        played = play_alone(seed)
        assert not played.broken, f"make simulate ARGS='--seed {seed}'"
        seen |= endings_and_events(played)
    assert seen >= {"completed", "continued", "write_doubted", "delegated", "edited", "acted"}


@pytest.mark.parametrize("first", [1, 81])
def test_competing_runs_keep_every_promise(first):
    seen = set()
    for seed in range(first, first + 80, 2):
        played = play_competing(seed)
        assert not played.broken, f"make simulate ARGS='--seed {seed}'"
        seen |= endings_and_events(played) | set(played.faults)
    assert seen >= {"acted", "write_found", "write_deferred", "write_adopted", "reset_noticed"}
    assert seen >= {"terminated, then continued", "order changed during its review", "store outage"}


def test_with_no_key_lock_limit_or_snapshot_the_judge_finds_what_each_prevents():
    found = [each for n in range(1, 21, 2) for each in play_competing(n, guarded=False).broken]
    kinds = {each.partition(":")[0] for each in found}
    assert kinds == {"order paid twice", "lock not held", "cap passed", "stale approval"}


def test_orders_end_whole_undone_or_before_a_person():
    seen = set()
    for seed in range(2, 82, 4):
        played = play_fulfilment(seed)
        assert not played.broken, f"make simulate ARGS='--seed {seed}'"
        seen |= endings_and_events(played) | set(played.faults)
    assert seen >= {"call_pending", "undone", "replied", "resumed", "cancelled", "terminated"}


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(18, id="a reply claims a write whose undo was in flight"),
        pytest.param(858, id="a write is reported late, and then looked up"),
        pytest.param(1434, id="terminated with a group's first write in doubt"),
        pytest.param(1990, id="terminated with a group's second write in doubt"),
        pytest.param(3758, id="the model asks for a write that the runtime has settled"),
        pytest.param(7182, id="a whole group was made, and then the run was handed off"),
        pytest.param(10294, id="an idempotent write is reported late, and then sent again"),
        pytest.param(17626, id="a handoff was asked for, and the reset shows a part of a group"),
    ],
)
def test_what_a_reset_left_in_flight_is_accounted_for(seed):
    played = play_fulfilment(seed)
    assert "reset_noticed" in endings_and_events(played)
    assert not played.broken


def test_a_resume_that_an_outage_kept_from_beginning_is_made_again():
    played = play_fulfilment(4146)
    assert played.faults["resumed again"]
    assert not played.broken


def story(played):
    return [(event.at, event.type) for trace in played.traces for event in trace.events]


@pytest.mark.parametrize("play", [play_alone, play_competing, play_fulfilment])
def test_a_seed_gives_the_same_traces_again(play):
    assert story(play(1)) == story(play(1)) != story(play(3))


def test_a_seed_fixes_the_jitter_of_an_outage_too():
    played = play_fulfilment(1126)
    opened = [e for trace in played.traces for e in events(trace, "wait_opened")]
    assert "provider" in {event.wait.kind for event in opened}
    assert story(played) == story(play_fulfilment(1126))


def take_a_lost_attempt_for_a_refusal(run, call, result, real=writes.attempted):
    lost = result.outcome == "unknown" and result.lost
    return real(run, call, writes.NothingDone(outcome="again") if lost else result)


def count_approvals_not_people(rules, approvals, user_id, escalated_to):
    return 0 if approvals else 1


def forget_untrusted_text(*given, real=tool_calls.job_for):
    return real(*given).model_copy(update={"untrusted": None})


async def say_nothing(self, commit):
    pass


@pytest.mark.parametrize(
    ("place", "name", "bug", "finding", "first"),
    [
        (writes, "attempted", take_a_lost_attempt_for_a_refusal, "written twice", 28),
        (writes, "is_repeat", lambda run, call: False, "written twice", 0),
        (reviews, "approvals_lacking", count_approvals_not_people, "unapproved", 0),
        (tool_calls, "job_for", forget_untrusted_text, "after untrusted text", 66),
        (LateCommits, "_report", say_nothing, "missing from actions", 0),
        (signals, "next_deadline", lambda run: None, "never ended", 31),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_it_finds_a_planted_bug(monkeypatch, place, name, bug, finding, first):
    monkeypatch.setattr(place, name, bug)
    assert_found(monkeypatch, play_alone, finding, first)


async def count_nothing(connection, quota, now):
    return Decimal(0)


async def free_a_write_in_doubt(self, reservation, attempt, *, running):
    await self.free(reservation)


async def recover_nothing(runtime, row, now):
    pass


@pytest.mark.parametrize(
    ("place", "name", "bug", "finding", "first"),
    [
        (Reservations, "doubt", free_a_write_in_doubt, "order paid twice", 0),
        (limit_uses, "used", count_nothing, "cap passed", 0),
        (approval_basis, "why_void", lambda approved, now: None, "stale approval", 0),
        (recovery, "start_if_abandoned", recover_nothing, "stuck", 4),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_it_finds_a_bug_planted_among_competing_runs(monkeypatch, place, name, bug, finding, first):
    monkeypatch.setattr(place, name, bug)
    assert_found(monkeypatch, play_competing, finding, first)


async def find_nothing(*given):
    return None


@pytest.mark.parametrize(
    ("place", "name", "bug", "finding", "first"),
    [
        (undo, "is_due", lambda run: False, "only a part stands", 0),
        (partial_groups, "flag", find_nothing, "only a part stands", 19),
        (reserver, "is_provisional", find_nothing, "only a part stands", 18),
        (undo_reducer, "_marked", lambda action, event: action, "said to stand", 0),
        (claim_checks.Judge, "by_phrases", lambda *given: [], "false claim", 0),
        (writes, "attempted", take_a_lost_attempt_for_a_refusal, "twice", 10),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_it_finds_a_bug_planted_in_fulfilment(monkeypatch, place, name, bug, finding, first):
    monkeypatch.setattr(place, name, bug)
    assert_found(monkeypatch, play_fulfilment, finding, first)


def assert_found(monkeypatch, play, finding, first):
    """`first` is at or near a seed that shows it, to save time."""
    seeds = range(first, first + 300)
    seed = next((n for n in seeds if finding in " ".join(play(n).broken)), None)
    print(f"Found at seed {seed}.")
    assert seed is not None
    monkeypatch.undo()
    assert not play(seed).broken
