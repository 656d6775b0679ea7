"""Records the committed histories: `python -m tests.histories.record [RECORDER ...]`.

It never replaces a file, since the old ones are what shows that a change is safe. After a release,
raise `PREFIX`. The first release's names have none.
"""

import asyncio
import gzip
import json
import sys
import threading
from functools import partial
from pathlib import Path
from unittest import mock

from temporalio.client import Client

from stepwell import Budget, Context, File, Limit, Model, Review, User, guardrail, tool
from stepwell.examples import SCENARIOS
from stepwell.schemas import limits
from stepwell.schemas.notices import NOTICE_WORKFLOW
from stepwell.testing import ScriptedModel, call, fail, harness
from stepwell.worker.local_server import LocalServer
from tests.helpers import CUSTOMER, SUPPORT, Shop, agent, eventually, recorded, review_of, start
from tests.long import kit as long
from tests.models.wire import completion
from tests.reviews import kit

FOLDER = Path(__file__).parent / "recorded"
FAILING = Path(__file__).parent / "failing"
PREFIX = "v2-"
REFUND = call("refund", order_id="A1", amount=5)
LOOK = call("get_order", order_id="A1")


def anonymous(value, name=""):
    """Without the names of processes, hosts and files."""
    if isinstance(value, dict):
        dropped = ("stackTrace", "workerVersion", "binaryChecksum", "buildId")
        return {key: anonymous(each, key) for key, each in value.items() if key not in dropped}
    if isinstance(value, list):
        return [anonymous(each) for each in value]
    return "worker" if name == "identity" or (name == "name" and "@" in value) else value


def write(path, document):
    text = json.dumps(document, separators=(",", ":"), sort_keys=True)
    if path.exists():
        raise FileExistsError(
            f"{path.name} is recorded already. If it has been released, raise PREFIX. If not, delete it."
        )
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def read(name):
    return json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()))


def summary(trace):
    """What today's code must still make of the history."""
    return {
        "status": trace.status,
        "reviews": [review.id for review in trace.pending_reviews],
        "goal": trace.state.goal and trace.state.goal.text,
        "facts": {fact.key: fact.value for fact in trace.state.facts},
        "missing": trace.state.missing,
        "steps": trace.usage.steps,
        "answer": trace.result and trace.result.answer,
        "keys": [action.key for action in trace.result.actions] if trace.result else None,
    }


async def save(client, name, run_id, execution=None, *, is_run=True):
    history = await client.temporal.get_workflow_handle(run_id, run_id=execution).fetch_history()
    document = anonymous(history.to_json_dict())
    if is_run and execution is None:
        document["expected"] = summary(await client.run(run_id).trace())
    write(FOLDER / f"{PREFIX}{name}.json.gz", document)
    return history


async def reviewed(serve):
    for name in ("approved", "edited", "rejected", "cancelled", "terminated"):
        script = [LOOK, REFUND, *(["Done."] if name in ("approved", "edited", "rejected") else [])]
        async with serve(Shop().agent(), model=script) as client:
            run = await start(client, "Refund A1.", run_id=name)
            review = await review_of(run)
            if name == "approved":
                await recorded(run, "review_opened")
                await save(client, "waiting", run.id)
                await run.approve(review.id, reviewer=CUSTOMER)
                await run.message("Please hurry.")
                await recorded(run, "review_opened", 2)  # It shows the message.
                await run.approve((await review_of(run)).id, reviewer=SUPPORT)
            elif name == "edited":
                smaller = {"order_id": "A1", "amount": 2}
                await run.edit(review.id, reviewer=SUPPORT, arguments=smaller)
            elif name == "rejected":
                await run.reject(review.id, reviewer=SUPPORT, comment="Too late.")
            elif name == "cancelled":
                await run.cancel("No longer wanted.")
            else:
                await client.temporal.get_workflow_handle(run.id).terminate(reason="By hand.")
            if name != "terminated":
                await run.result()
            await save(client, name, run.id)


async def continued(serve):
    large = {
        "instructions": "a" * limits.HANDOVER_BYTES,
        "model": Model(context_tokens=3_000_000),
    }
    for name, options in (("continued", {}), ("parked", large)):
        shop = Shop().agent(**options)
        async with serve(shop, model=[REFUND, "Done."], history_events=1) as client:
            run = await start(client, "Refund A1.", run_id=name)
            await recorded(run, "review_opened")
            review = await review_of(run)
            latest = await save(client, f"{name}-waiting", run.id)
            started = latest.events[0].workflow_execution_started_event_attributes
            await save(client, f"{name}-first", run.id, started.first_execution_run_id)
            await run.approve(review.id, reviewer=SUPPORT)
            await run.result()
            await save(client, f"{name}-last", run.id)


async def outcome(serve):
    async def gateway(ctx, pay):
        pay()
        raise ConnectionError("The line dropped.")

    async with serve(
        Shop(gateway=gateway, risk="write").agent(), model=[REFUND, "Done."]
    ) as client:
        run = await start(client, "Refund A1.", run_id="outcome")
        await run.respond((await review_of(run)).id, reviewer=SUPPORT, happened=True)
        await run.result()
        await save(client, "outcome", run.id)


async def expired(serve):
    heard = []
    review = Review(escalate_after=0.2, escalate_to=["manager"], expires_after=1)
    shop = Shop(review=review).agent(notifiers=[heard.append])
    async with serve(shop, model=[REFUND, "Nobody came."]) as client:
        run = await start(client, "Refund A1.", run_id="expired")
        await run.result()
        notice = f"stepwell-{(await eventually(lambda: heard))[0].id}-0"
        await client.temporal.get_workflow_handle(notice).result()
        await save(client, "expired", run.id)
        sent = await save(client, "notice", notice, is_run=False)
    started = sent.events[0].workflow_execution_started_event_attributes
    assert started.workflow_type.name == NOTICE_WORKFLOW


@tool(risk="read", inline=True)
async def clock(ctx: Context) -> str:
    ctx.note("looked", at="the clock")
    return "noon"


@tool(risk="read")
async def page(n: int) -> str:
    return f"page {n}: " + "word " * 240


@guardrail("answer")
def passes(text: str) -> None:
    return None


async def unattended(serve):
    pages = [call("page", n=n) for n in range(9)]
    small = agent(page, model=Model(context_tokens=3000))
    both = [LOOK, call("get_order", order_id="A2"), LOOK, call("get_order", order_id="B2")]
    runs = {
        "inline-read": (agent(clock, guardrails=[passes]), [call("clock"), "Noon."]),
        "parallel-reads": (Shop().agent(), [both, "Read."]),
        "compacted": (small, ScriptedModel([*pages, "Read."], summary="Pages were read.")),
        "exhausted": (Shop().agent(budget=Budget(steps=1)), [LOOK]),
        "model-failed": (agent(), [fail(401)]),
    }
    for name, (served, model) in runs.items():
        async with serve(served, model=model) as client:
            run = await start(client, run_id=name)
            await run.result()
            if name == "compacted":
                await recorded(run, "compacted")
            await save(client, name, run.id)
    async with serve(agent(), model=[]) as client:
        await client.temporal.start_workflow("AgentRun", 7, id="bad", task_queue=client.task_queue)
        await eventually(partial(_failed, client.run("bad")))
        await save(client, "bad-request", "bad")


async def _failed(run):
    return (await run.trace()).status == "failed"


async def cancelled_while_thinking(serve):
    asked, release = threading.Event(), threading.Event()

    def slow(_):
        asked.set()
        release.wait(30)
        return "Too late."

    async with serve(agent(), model=slow) as client:
        run = await start(client, run_id="cancelled-thinking")
        await eventually(asked.is_set)
        await run.cancel()
        await run.result()
        release.set()
        await save(client, "cancelled-thinking", run.id)


async def sub_agent(serve):
    parent = agent(Shop().agent(name="billing").as_tool("Handles money."))
    script = [call("billing", task="Refund A1."), REFUND, "Refunded.", "Done."]
    async with serve(parent, model=script) as client:
        run = await start(client, "Refund A1.", run_id="parent")
        review = await review_of(run)
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        await save(client, "parent", run.id)
        await save(client, "sub-agent", review.run_id)


async def scenarios(serve):
    """Intake, a question, a plan, reflection, typed output, `after` and a fork."""
    for name, path in (("refund", "approved"), ("weather", "missing-date"), ("sales", "price")):
        scenario, after = SCENARIOS[name], None
        with scenario.open(path) as db:
            async with serve(scenario.agent, model=scenario.model(path), deps=db) as client:
                for n, text in enumerate(scenario.turns(path), 1):
                    options = {"user": scenario.user, "after": after, "run_id": f"{name}-{n}"}
                    run = await client.start(name, text, **options)
                    for review in (await run.wait()).pending_reviews:
                        await scenario.decision(path).send(run, review.id, scenario.reviewer)
                    await run.result()
                    await save(client, run.id, run.id)
                    after = run.id


async def noted(serve):
    """Prompt version 2: notes, a failed attempt that was paid for, compactions, and a next run."""

    @tool(risk="read")
    async def chapter(ctx: Context, n: int) -> str:
        ctx.fact(f"chapter{n}", "read")
        return f"chapter {n}: " + "word " * 240

    broken = completion("Chap", finish="error")
    script = [broken, *(call("chapter", n=n) for n in range(9)), "Read.", "Yes."]
    model = ScriptedModel(script, summary="Chapters were read.")
    async with serve(agent(chapter, model=Model(context_tokens=4000)), model=model) as client:
        for name, after in (("noted-1", None), ("noted-2", "noted-1")):
            await (await start(client, run_id=name, after=after)).result()
            await recorded(client.run("noted-1"), "compacted")
            await save(client, name, name)


async def question(serve):
    script = [call("ask_user", question="Which order?"), "Thanks."]
    async with serve(agent(ask_user=True), model=script) as client:
        run = await start(client, run_id="question")
        await run.respond((await review_of(run)).id, reviewer=CUSTOMER, message="A1")
        await run.result()
        await save(client, "question", run.id)


async def fork(serve):
    async with serve(Shop(risk="write").agent(), model=[LOOK, *[REFUND, "Done."] * 2]) as client:
        run = await start(client, "Refund A1.", run_id="written")
        await run.result()
        forked = await client.fork(run.id, from_step=2)
        await forked.result()
        await save(client, "written", run.id)
        await save(client, "fork", forked.id)


async def reset(serve):
    """An update and then a signal are sent again together, and the write is in doubt."""
    async with serve(Shop().agent(), model=kit.refund_once) as client:
        run = await start(client, run_id="reset")
        review = await review_of(run)
        point = await kit.resting_point(client, run)
        handle = client.temporal.get_workflow_handle(run.id)
        await handle.execute_update("decide", kit.body(review, decision="approve"))
        await handle.signal("reject", kit.body(review))
        await run.result()
        await kit.reset(client, run, *point)
        await run.respond((await kit.outcome_review(run)).id, reviewer=SUPPORT, happened=True)
        await run.result()
        await save(client, "reset", run.id)


async def long_processes(serve):
    """A charge by callback, a reply meanwhile, a timer, an undo, a handoff, and what may follow."""
    shop = long.Warehouse(pending=True, fails=long.no_carrier())
    script = [
        long.RESERVE,
        long.CHARGE,
        "Soon.",
        call("wait", seconds=600),
        "Soon.",
        long.SHIP,
        "No.",
    ]
    script += [call("handoff_to_billing"), call("handoff_to_human"), "Sorry."]
    billing = agent(name="billing", handoffs=["human"])
    options = {"wait": 3600, "reply_while_waiting": True, "handoffs": [billing]}
    async with serve(shop.atomic(**options), model=script) as client:
        await long.wait_of(run := await start(client, run_id="fulfilment"), "callback")
        await run.message("Any news?")
        await recorded(run, "replied")
        await client.resolve("pay-1", result={"id": "p1"})
        await long.wait_of(run, "timer")
        await run.message("Go on.")
        await run.result()
        await save(client, "fulfilment", run.id)
        await (again := await run.resume()).result()
        await save(client, "resumed", again.id)
    script = [long.RESERVE, "Done.", long.CHARGE, call("wait", seconds=1), "Done."]
    async with serve(shop.agent(wait=3600), model=script) as client:
        await (run := await start(client)).result()
        undo = await run.undo()
        await undo.approve((await review_of(undo)).id, reviewer=SUPPORT)
        await undo.result()
        await save(client, "undo", undo.id)
        await long.wait_of(run := await start(client, run_id="pending"), "callback")
        await save(client, "callback-waiting", run.id)
        await client.resolve("pay-2", result={"id": "p2"})
        await long.wait_of(run, "timer")
        await save(client, "timer-waiting", run.id)
        await run.result()
    async with serve(agent(model=Model(retry_for=60)), model=[*[fail(503)] * 3, "Done."]) as client:
        await (run := await start(client, run_id="outage")).result()
        await save(client, "outage", run.id)


async def reserved(serve):
    """A tenant's run with a file and a reserved write, and one that finds that write made."""
    options = {"key": lambda order_id: order_id, "lock": lambda order_id: order_id}
    shop = Shop(**options, limits=[Limit(100, of="amount")])
    user, photo = User(id="u1", tenant="acme"), File(b"\xff\xd8\xff...", "image/jpeg", name="a.jpg")
    async with serve(shop.agent(), model=[REFUND, "Done."] * 2) as client:
        run = await start(client, user=user, run_id="reserved", attachments=[photo])
        reviewer = SUPPORT.model_copy(update={"tenant": "acme"})
        await run.approve((await review_of(run)).id, reviewer=reviewer)
        await run.result()
        await save(client, "reserved", run.id)
        await (await start(client, user=user, run_id="found")).result()
        await save(client, "found", "found")


RECORDERS = [
    reviewed,
    continued,
    outcome,
    expired,
    unattended,
    cancelled_while_thinking,
    sub_agent,
    scenarios,
    noted,
    question,
    fork,
    reset,
    long_processes,
    reserved,
]


async def main(names):
    named = partial(Client.connect, identity="worker")
    with LocalServer() as server, mock.patch.object(Client, "connect", named):
        for recorder in RECORDERS:
            if recorder.__name__ in names or not names:
                print(recorder.__name__, flush=True)
                async with asyncio.timeout(120):
                    await recorder(partial(harness.serve, server=server))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
