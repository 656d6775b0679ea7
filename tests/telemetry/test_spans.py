"""What a collector receives from a worker that was set up by the OTEL_* variables alone."""

import json

import pytest
from opentelemetry import propagate, trace
from temporalio import client as temporal

from stepwell import Denied, Model, guardrail, tool
from stepwell.client import Client
from stepwell.telemetry import meters
from stepwell.telemetry.caller import _Caller, header
from stepwell.telemetry.trace_context import TraceContext
from stepwell.testing import call, fail
from tests.helpers import SUPPORT, Shop, agent, events, eventually, finish, review_of, start
from tests.models.hosted import ANTHROPIC
from tests.stand_ins import Failure

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
LOOK, REFUND = call("get_order", order_id="A1"), call("refund", order_id="A1", amount=30)
RUN = "invoke_agent a"
A_REFUND = {
    (RUN, "guardrails input"): 1,
    (RUN, "chat scripted"): 3,
    (RUN, "execute_tool get_order"): 1,
    ("execute_tool get_order", "gate get_order"): 1,
    (RUN, "gate refund"): 1,
    (RUN, "review refund"): 1,
    (RUN, "execute_tool refund"): 1,
    ("execute_tool refund", "gate refund"): 1,
}


def in_a_span(flags=1):
    named = trace.SpanContext(int(TRACE, 16), int(CALLER, 16), False, trace.TraceFlags(flags))
    return trace.use_span(trace.NonRecordingSpan(named))


async def approved(run):
    await run.approve((await review_of(run)).id, reviewer=SUPPORT)
    return await run.result()


@pytest.mark.parametrize(
    "options",
    [{}, {"cached_runs": 0}, {"history_events": 1}],
    ids=["plain", "evicted", "continued"],
)
async def test_a_run_is_one_trace_under_its_caller_and_counts_once(serve, collector, options):
    priced = Shop().agent(model=Model("scripted", prices={"input": 1, "output": 2}))
    async with serve(priced, model=[LOOK, REFUND, "Done."], **options) as client:
        with in_a_span():
            run = await start(client)
        usage, told = (await approved(run)).usage, await run.trace()
    assert bool(events(told, "continued")) == ("history_events" in options)
    assert collector.tree() == A_REFUND | {(CALLER, RUN): 1}
    assert {(span.trace, span.attributes["stepwell.run.id"]) for span in collector.spans} == {
        (TRACE, run.id)
    }
    [whole], [review] = collector.named(RUN), collector.named("review refund")
    assert all(whole.start <= span.start for span in collector.spans)
    assert whole.attributes["gen_ai.usage.input_tokens"] == usage.input_tokens > 0
    assert whole.resource["service.name"] == "stepwell"
    waited = events(told, "review_closed")[0].at - events(told, "review_opened")[0].at
    assert (review.end - review.start) / 1e9 == pytest.approx(waited.total_seconds(), abs=1e-5)
    assert collector.values("stepwell.runs", {"stepwell.run.status": "completed"}) == [1]
    assert collector.total("gen_ai.client.inference.usage.input_tokens") == usage.input_tokens
    assert collector.total("gen_ai.client.inference.usage.output_tokens") == usage.output_tokens
    assert collector.total("stepwell.cost") == pytest.approx(usage.cost) != 0
    counts = {
        "stepwell.run.steps": 1,
        "gen_ai.invoke_agent.duration": 1,
        "gen_ai.client.inference.duration": 3,
        "gen_ai.execute_tool.duration": 2,
        "stepwell.calls": 2,
        "stepwell.actions": 1,
        "stepwell.review.wait": 1,
    }
    assert {name: collector.total(name) for name in counts} == counts


async def test_a_sub_agent_is_under_the_call_that_started_it(serve, collector):
    front = agent(Shop().agent(name="billing").as_tool("Handles money."))
    script = [call("billing", task="Refund A1."), REFUND, "Refunded.", "Done."]
    async with serve(front, model=script, history_events=1) as client:
        usage = (await approved(await start(client))).usage
    tree = collector.tree()
    assert len({span.trace for span in collector.spans}) == 1
    assert {parent for parent, _ in tree} - {span.name for span in collector.spans} == {""}
    assert tree["", RUN] == tree[RUN, "execute_tool billing"] == 1
    assert tree["execute_tool billing", "invoke_agent billing"] == 1
    assert tree["invoke_agent billing", "review refund"] == 1
    assert collector.total("stepwell.actions") == 1
    assert collector.total("gen_ai.client.inference.usage.input_tokens") == usage.input_tokens


async def test_a_retry_is_a_span_of_its_own_and_counts_no_event_again(serve, collector):
    script = [call("get_order", order_id="B2"), fail(503), call("made_up_7"), "Done."]
    async with serve(Shop().agent(), model=script) as client:
        await finish(client)
    chats = [span.attributes for span in collector.named("chat scripted")]
    assert [(chat["stepwell.attempt"], chat.get("error.type")) for chat in chats] == [
        *[(1, None), (1, "transient"), (2, None), (1, None)]
    ]
    assert collector.named("gate get_order")[0].attributes["stepwell.gate.verdict"] == "deny"
    assert collector.values("stepwell.denials", {"gen_ai.tool.name": "get_order"}) == [1]
    assert collector.values("stepwell.calls", {"gen_ai.tool.name": "_OTHER"}) == [1]
    assert not any(b"made_up_7" in body for body in collector.bodies)


async def test_a_failed_attempts_tokens_count_under_its_providers_name(serve, collector):
    replies = iter([Failure(529, "Overloaded.", mid_stream=True), "Done."])
    with ANTHROPIC.stand_in(lambda _: next(replies), min_cached_tokens=1) as server:
        async with serve(agent(model=ANTHROPIC.model(server, stream=True))) as client:
            result, _ = await finish(client)
    failed, _ = chats = [span.attributes for span in collector.named(f"chat {ANTHROPIC.name}")]
    assert (failed["gen_ai.provider.name"], failed["error.type"]) == ("anthropic", "transient")
    assert failed["gen_ai.usage.cache_creation.input_tokens"] > 0
    assert sum(chat["stepwell.cost"] for chat in chats) == pytest.approx(result.usage.cost)
    counted = collector.values("gen_ai.client.inference.usage.input_tokens", {})
    assert sum(counted) == result.usage.input_tokens


async def test_a_guardrail_that_blocks_shows_and_counts(serve, collector):
    @guardrail("input")
    def polite(text):
        raise Denied("Too rude.")

    async with serve(agent(guardrails=[polite]), model=[]) as client:
        await finish(client)
    assert collector.tree()["guardrails input", "guardrail polite"] == 1
    assert collector.named(RUN)[0].attributes["error.type"] == "guardrail"
    assert collector.values("stepwell.runs", {"stepwell.run.status": "blocked"}) == [1]
    assert collector.values("stepwell.guardrail.firings") == [1]


@pytest.mark.parametrize("mode", ["", "NO_CONTENT", "SPAN_ONLY"])
async def test_content_goes_only_if_asked_for_and_then_masked(serve, collector, monkeypatch, mode):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", mode)
    card = "4111 1111 1111 1111"

    @tool(risk="read")
    def look(what: str) -> str:
        """Look."""
        if what == "badly":
            raise RuntimeError("walrus")
        return f"ocelot {card}"

    refused = call("look", what=card)  # A masked argument never reaches the tool.
    script = [refused, call("look", what="ibex"), call("look", what="badly"), f"tapir {card}"]
    async with serve(agent(look), model=script) as client:
        await finish(client, f"quokka {card}")
    sent = b"".join(collector.bodies)
    assert collector.named(RUN)
    found = [word in sent for word in (b"quokka", b"ibex", b"ocelot", b"tapir")]
    assert found == [mode == "SPAN_ONLY"] * 4
    assert card.encode() not in sent and b"walrus" not in sent


@pytest.mark.parametrize("inline", [False, True])
async def test_a_tools_outgoing_calls_name_its_span(serve, collector, inline):
    headers = {}

    @tool(risk="read", inline=inline)
    def look() -> str:
        """Look."""
        propagate.inject(headers)
        return "Seen."

    async with serve(agent(look), model=[call("look"), "Done."]) as client:
        await finish(client)
    [span] = collector.named("execute_tool look")
    assert headers == {"traceparent": f"00-{span.trace}-{span.id}-01"}


async def test_a_fork_is_marked_and_counts_as_no_run_or_write(serve, collector):
    async with serve(Shop().agent(), model=[REFUND, "Done."] * 2) as client:
        run = await start(client)
        await approved(run)
        fork = await client.fork(run.id)
        assert (await fork.result()).actions
    marks = {
        (span.attributes["stepwell.run.id"], span.attributes.get("stepwell.simulated", False))
        for span in collector.spans
    }
    assert marks == {(run.id, False), (fork.id, True)}
    for name in ("stepwell.runs", "stepwell.actions", "stepwell.calls", "stepwell.review.wait"):
        assert collector.total(name) == 1, name
    assert collector.total("gen_ai.client.inference.duration", {"stepwell.simulated": True}) == 2


@pytest.mark.server
async def test_the_header_of_another_sdk_is_followed(serve, collector):
    carrier = {"traceparent": f"00-{TRACE}-{CALLER}-01", "baggage": "who=quokka"}
    async with serve(agent(), model=["Done."]) as client:
        config = client.temporal.config() | {
            "interceptors": [_Caller(json.dumps(carrier).encode())]
        }
        await finish(Client(temporal.Client(**config), task_queue=client.task_queue))
    assert [(span.trace, span.parent) for span in collector.named(RUN)] == [(TRACE, CALLER)]


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff", b"[]", b"[" * 100_000, b'{"traceparent": 7}', b'{"traceparent": "00-zz"}',
     b'{"traceparent": "00-%s-%s-01"}' % (b"0" * 32, CALLER.encode())],
    ids=range(7),
)  # fmt: skip
def test_a_header_that_cannot_be_read_begins_a_new_trace(data):
    headers = {"_tracer-data": header(data), "stepwell-trace": header(data)}
    assert TraceContext.first("x", headers) == TraceContext.first("x", {})
    assert TraceContext.read(headers) is None


async def test_a_run_follows_its_callers_choice_not_to_sample(serve, collector):
    async with serve(agent(), model=["Done."]) as client:
        with in_a_span(flags=0):
            await finish(client)
    assert (collector.spans, collector.total("stepwell.runs")) == ([], 1)


@pytest.mark.server
async def test_a_ratio_sampler_keeps_or_drops_whole_runs(serve, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    kept, dropped = [], []
    async with serve(agent(), model=lambda _: "Done.") as client:
        while not (kept and dropped):
            run = await start(client)
            await run.result()
            execution = (await client.temporal.get_workflow_handle(run.id).describe()).run_id
            low = int(TraceContext.first(execution, {}).trace[16:], 16) < 2**63
            (kept if low else dropped).append(run.id)
    assert sorted(span.attributes["stepwell.run.id"] for span in collector.spans) == sorted(
        kept * 3
    )


@pytest.mark.server
async def test_a_new_worker_counts_the_reviews_that_are_open(
    serve, collector, monkeypatch, tmp_path
):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "50")
    monkeypatch.setattr(meters, "POLL_SECONDS", 0.05)
    shop, same = Shop(), {"database_url": f"sqlite:///{tmp_path}/s.db"}
    async with serve(shop.agent(), model=[REFUND], **same) as client:
        run = await start(client)
        await eventually(lambda: collector.values("stepwell.reviews.open") == [1])
    async with serve(shop.agent(), model=["Done."], task_queue=client.task_queue, **same) as client:
        await eventually(lambda: collector.values("stepwell.reviews.open") == [1, 1])
        await eventually(lambda: len(collector.values("stepwell.reviews.oldest")) == 2)
        assert collector.values("stepwell.reviews.oldest")[1] > 0
        await approved(client.run(run.id))
        await eventually(lambda: collector.values("stepwell.reviews.open") == [1, 0])
