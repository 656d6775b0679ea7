"""Runs that the first release began are carried through the steps of `docs/guides/upgrade.md`.

While both versions serve a queue, Temporal gives any task to either. To leave nothing to chance, one
version here takes the workflow tasks and the other the activities, and then they change places. Every
run has a review decided, and comes to the next, under each arrangement.
"""

import asyncio
import itertools
import json
import re
import uuid
from pathlib import Path

import pytest
from temporalio.api.enums.v1 import WorkflowTaskFailedCause

from stepwell.schemas.spec import PROMPT_VERSION, RULES_VERSION
from stepwell.store import Store, reindex
from stepwell.testing import ScriptedModel, call
from stepwell.testing.scripted import _completion
from tests.helpers import CUSTOMER, at_rest, eventually
from tests.released import source
from tests.released.releases import OtherProcess, Release
from tests.reviews.kit import executions

ROOT = Path(__file__).parents[2]
OLD, NEW = "old", "new"
HARMLESS = (  # No failure, or a signal came just as the execution was closing.
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNSPECIFIED,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND,
)
USER, SUPPORT = {"id": "u1"}, {"id": "r1", "roles": ["support"]}
COLLEAGUE = {"id": "r2", "roles": ["support"]}

RUNS = {  # The kind and subject of each run's reviews, and the orders that it must pay.
    "action": ("action", "call", [1, 20]),
    "quorum": ("action", "call", [1, 2, 3]),
    "escalated": ("action", "call", [1, 2, 3]),  # It also continues as new.
    "confirmation": ("action", "call", [1, 2, 3]),  # Also, its results fail their check.
    "outcome": ("outcome", "call", [1, 2, 3]),
    "question": ("question", "call", [4]),
    "input": ("action", "input", [1]),
    "observation": ("action", "observation", [1, 2, 3]),
    "answer": ("action", "answer", [1]),
    "parent": ("action", "call", [1, 2, 3]),
}


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    if not source.extract(folder):
        pytest.skip(f"It needs git and commit {source.FIRST_RELEASE}, which a shallow clone lacks.")
    return folder


def next_step(request):
    agent, n = request.messages[0]["content"].split()[0], len(request.results) + 1
    if agent == "billing":
        order = re.search(r"Pay order (\d)", request.last)
        return call("pay", n=int(order[1])) if order and n == 1 else "Done."
    if agent == "parent" and n <= 3:
        return call("billing", task=f"Pay order {n}.")
    if agent == "question" and n <= 3:
        return call("ask_user", question=f"Is it order {n}?")
    return (
        call("pay", n=n) if n <= {"question": 4, "input": 1, "answer": 1}.get(agent, 3) else "Done."
    )


def script():
    """Only today's code counts tokens written to a cache, and those of an attempt that failed."""
    failed = set()

    def reply(request):
        body, done = _completion(request, next_step(request)), len(request.results)
        body["usage"]["prompt_tokens_details"] = {"cache_write_tokens": 1}
        if request.messages[0]["content"].startswith("confirmation") and done in {2, 3} - failed:
            failed.add(done)
            body["choices"][0]["finish_reason"] = "error"
        return body

    return reply


def decision(name, number):
    """How a run's first, second or third review is decided."""
    match name, number:
        case "action", 2:
            return "edit", SUPPORT, {"arguments": {"n": 20}}
        case ("action", 3) | ("answer", 1 | 2):
            return "reject", SUPPORT, {"comment": "Not this one."}
        case "confirmation", _:
            return "approve", USER, {}
        case "question", _:
            return "respond", USER, {"message": "No, the next."}
        case "outcome", _:
            return "respond", SUPPORT, {"happened": True}
    return "approve", SUPPORT, {}


class Runs:
    """One for each story. The old client acts on them, and the test watches through today's."""

    def __init__(self, old, client, names):
        self.old, self.client = old, client
        self.ids = {name: f"{name}-{client.task_queue}" for name in names}
        self.reviews = {name: [] for name in names}

    @property
    def children(self):
        return [review.run_id for review in self.reviews["parent"]]

    @property
    def all_ids(self):
        return [*self.ids.values(), *self.children]

    async def await_review(self, name):
        """Until the run is at rest in a review that it has not had before."""
        run_id, earlier = self.ids[name], self.reviews[name]

        async def opened():
            await at_rest(self.client, run_id)
            status = await self.client.run(run_id).wait()
            assert status.status == "waiting", (name, status.stop)
            (review,) = status.pending_reviews
            is_new = review.id not in [each.id for each in earlier]
            return is_new and (name != "escalated" or review.escalated_to) and review

        earlier.append(review := await eventually(opened))
        assert (review.kind, review.subject) == RUNS[name][:2]
        if name == "quorum":
            await self.old.decide(run_id, review.id, "approve", COLLEAGUE)
        if name in ("input", "action") and len(earlier) < 3:
            await self.old.message(run_id, "Please hurry.")
        for each in {run_id, review.run_id}:
            await at_rest(self.client, each)

    async def decide_all(self):
        for name, reviews in self.reviews.items():
            kind, reviewer, fields = decision(name, len(reviews))
            await self.old.decide(self.ids[name], reviews[-1].id, kind, reviewer, **fields)


async def test_runs_in_each_kind_of_review_outlast_the_upgrade(
    old_code, kind, url, temporal_server, tmp_path
):
    intake, reflect = {"goal": "Pay orders.", "kind": "pay"}, {"sound": True, "problems": []}
    with ScriptedModel(script(), intake=intake, reflect=reflect) as model:
        plan = {"address": temporal_server.address, "task_queue": uuid.uuid4().hex}
        plan |= {"database_url": url, "model": model.url, "ledger": str(tmp_path / "ledger")}
        async with (
            asyncio.timeout(300),
            OtherProcess.open(old_code, OLD, **plan) as old,
            Release.open(NEW, **plan) as new,
        ):
            # On PostgreSQL, for time, no variants of a plain review but the quorum.
            spared = ("escalated", "confirmation") if kind == "postgresql" else ()
            runs = Runs(old, new.client, [name for name in RUNS if name not in spared])
            await leave_waiting(old, runs)
            await follow_the_guide(old, new, runs, url)
            assert (await old.sources(), await new.sources()) == ([str(old_code)], [str(ROOT)])
            await check_who_served(new.client, runs)
            await check_writes(old, new.client, runs, tmp_path / "ledger")
            await check_store(new.client, runs, url)
            if kind == "sqlite":  # No database has a part in this.
                await check_the_way_back(old, new, runs)


async def leave_waiting(old, runs):
    await old.migrate()
    long = [name for name in runs.ids if name == "escalated"]
    others = [name for name in runs.ids if name not in long]
    for names, options in ((long, {"history_events": 20}), (others, {})):
        if not names:
            continue
        await old.stop()
        await old.serve(**options)
        for name in names:
            await old.start(name, runs.ids[name])
        for name in names:
            await runs.await_review(name)


async def follow_the_guide(old, new, runs, url):
    # 1. Replay the open runs.
    for run_id in runs.all_ids:
        assert await new.replay(run_id) == ["ok", None], run_id
    # 2. Migrate the database. The old worker goes on storing events.
    await upgrade_database(url)
    await old.message(quorum := runs.ids["quorum"], "Any news?")
    async with Store(url) as store:
        await eventually(lambda: has_stored(store, quorum, "message_queued"))
    await at_rest(runs.client, quorum)
    # 3. Nobody starts a run. 4. Both versions serve.
    for workflows, activities in ((new, old), (old, new)):
        await asyncio.gather(old.stop(), new.stop())
        await asyncio.gather(workflows.serve("workflow tasks"), activities.serve("activities"))
        await runs.decide_all()
        for name in runs.ids:
            await runs.await_review(name)
    # 5. Stop the old worker.
    await asyncio.gather(old.stop(), new.stop())
    await new.serve()
    await runs.decide_all()
    for name, run_id in runs.ids.items():
        result = await new.client.run(run_id).result()
        assert (result.status, result.answer, result.unsettled) == ("completed", "Done.", []), name
    # 6. Index what it stored.
    await upgrade_database(url)
    # 7. Start runs again. One that continues an old run is of the new version.
    run = await new.client.start("billing", "Thanks.", user=CUSTOMER, after=runs.ids["action"])
    assert (await run.result()).answer == "Done."
    assert pinned(await run.trace()) == (PROMPT_VERSION, RULES_VERSION)


async def upgrade_database(url):
    """As `stepwell db upgrade` does."""
    async with Store(url) as store:
        await store.upgrade()
        await reindex.catch_up(store.database)


async def has_stored(store, run_id, kind):
    return any(event.type == kind for event in await store.events(run_id))


def pinned(trace):
    spec = trace.events[0].spec
    return spec.prompt_version, spec.rules_version


async def turns(client, run_id):
    """Which versions took turns at a run's workflow tasks, and which at its activities."""
    history = list(itertools.chain(*(await executions(client, client.run(run_id))).values()))
    failures = (event.workflow_task_failed_event_attributes for event in history)
    assert [each for each in failures if each.cause not in HARMLESS] == [], run_id

    def of(field):
        names = [getattr(event, field).identity for event in history if event.HasField(field)]
        return [name for name, _ in itertools.groupby(names)]

    return [of(f"{task}_task_completed_event_attributes") for task in ("workflow", "activity")]


async def check_who_served(client, runs):
    for run_id in runs.ids.values():
        assert await turns(client, run_id) == [[OLD, NEW, OLD, NEW], [OLD, NEW]], run_id
    if run_id := runs.ids.get("escalated"):
        assert len(await executions(client, client.run(run_id))) > 3
    assert [await turns(client, child) for child in runs.children] == [
        [[OLD, NEW], [OLD]],
        [[NEW, OLD], [OLD, NEW]],  # Today's worker began this one.
        [[OLD, NEW], [NEW]],
    ]


async def check_writes(old, client, runs, ledger):
    made = [json.loads(line) for line in ledger.read_text().splitlines()]
    assert len({key for _, _, key in made}) == len(made) == sum(len(RUNS[n][2]) for n in runs.ids)
    for name, run_id in runs.ids.items():
        own = [line for line in made if line[0].startswith(run_id)]
        actions = (await client.run(run_id).result()).actions
        assert [n for _, n, _ in own] == [each.arguments["n"] for each in actions] == RUNS[name][2]
        assert (
            [key for _, _, key in own] == [each.key for each in actions] == await old.keys(run_id)
        )
        if name == "quorum":
            assert [each.approved_by for each in actions] == [["r2", "r1"]] * 3

    async def logged():
        rows = (await client.writes()).items
        return {(row.key, row.outcome) for row in rows} == {(key, "made") for _, _, key in made}

    await eventually(logged)


async def check_store(client, runs, url):
    async with Store(url) as store:
        for run_id in runs.all_ids:
            trace = await client.run(run_id).trace()
            assert pinned(trace) == (1, None), run_id

            async def agrees(trace=trace):
                row = await store.run(trace.run_id)
                return row.status == "completed" and await store.events(row.run_id) == trace.events

            await eventually(agrees)
        assert (await store.reviews()).items == []
    assert len((await client.search("hurry")).items) == 2


async def check_the_way_back(old, new, runs):
    """Each release replays, to the same events, what the other has put in the histories."""
    for run_id in runs.all_ids:
        for verdict, detail in await asyncio.gather(old.replay(run_id), new.replay(run_id)):
            assert (verdict, detail) == ("ok", None), run_id
        assert await old.context(run_id) == await new.context(run_id), run_id
