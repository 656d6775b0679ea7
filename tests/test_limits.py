"""The limits that the manual states, at the limit and one past it.

The figures are written out, so that a changed constant fails here. `length/test_large.py` has the
32 MB result, 64 calls and 64 levels, and `test_sub_agents.py` the depth of sub-agents.
"""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from temporalio import workflow

from stepwell import Agent, Context, Model, User, tool
from stepwell.activities.models import chat, decoding
from stepwell.activities.models.raw import RawReply
from stepwell.activities.models.reading import Reader
from stepwell.cli import exported
from stepwell.client import cases
from stepwell.console.pages.forms import form_of
from stepwell.console.pages.timeline import evidence_of, timeline_of
from stepwell.console.settings import Settings
from stepwell.console.tokens import Verifier
from stepwell.loop import (
    calls,
    compaction,
    delegation,
    ending,
    inheritance,
    replies,
    state,
    stopping,
)
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Action, Call, Observation
from stepwell.schemas.jobs import CallResult, Reply
from stepwell.schemas.notes import Note
from stepwell.schemas.payloads import checked, raw, receive
from stepwell.schemas.request import Message, Request
from stepwell.schemas.reviews import Decision, Hold, Rule
from stepwell.schemas.state import Change, Fact, Flag, State
from stepwell.store import Store, tables
from stepwell.telemetry import content
from stepwell.testing import call
from stepwell.workflows import delegating
from stepwell.workflows.handover import Relay
from stepwell.workflows.mail import Mail
from tests.console.kit import TRUST, bearer, idle
from tests.helpers import SUPPORT, Shop, agent, events, finish, handle_of, review_of, seen, start
from tests.histories.record import read
from tests.models.wire import completion, delta, sse
from tests.parsers.kit import nested
from tests.rules import Journal, spec_for

KB, MB = 1024, 1024 * 1024
ASKING = {"agent": "a", "input": "Go.", "user": {"id": "u1"}}
DECIDING = {"decision": "respond", "review_id": "r", "reviewer": {"id": "r1"}, "message": "Yes."}
EDITING = {"decision": "edit", "review_id": "r", "reviewer": {"id": "r1"}}


def text_of(size):
    """Of this many bytes, and far fewer characters."""
    return "茶" * (size // 3) + "x" * (size % 3)


def padded(make, size):
    """What `make` makes of the text that brings its JSON to this size."""
    return make("x" * (size - len(make("x").to_bytes()) + 1))


def nothing() -> None:
    pass


def user_of(size):
    empty = len(User(id="u", attributes={"a": ""}).to_bytes())
    return {"id": "u", "attributes": {"a": "x" * (size - empty)}}


def spec_of(size):
    rest = len(spec_for(agent(instructions="")).to_bytes())
    return spec_for(agent(instructions="x" * (size - rest)))


REFUSED = {
    "input": (256 * KB, lambda n: checked(Request, ASKING | {"input": text_of(n)}), "256 KB"),
    "message": (256 * KB, lambda n: checked(Message, {"text": text_of(n)}), "256 KB"),
    "user": (16 * KB, lambda n: checked(Request, ASKING | {"user": user_of(n)}), "16 KB"),
    "reviewer": (
        16 * KB,
        lambda n: checked(Decision, DECIDING | {"reviewer": user_of(n)}),
        "16 KB",
    ),
    "comment": (10_000, lambda n: checked(Decision, DECIDING | {"comment": "茶" * n}), "10000"),
    "response": (32_000, lambda n: checked(Decision, DECIDING | {"message": "茶" * n}), "32000"),
    "edit": (64, lambda n: checked(Decision, EDITING | {"arguments": {"a": nested(n - 1)}}), "64"),
    "id": (256, lambda n: checked(Message, {"text": "Hi.", "id": "x" * n}), "256"),
    "specification": (MB, spec_of, "1 MB"),
    "agent's name": (256, lambda n: Agent(name="x" * n, instructions=""), "256"),
    "tool's name": (200, lambda n: tool(risk="read", name="x" * n)(nothing), "200"),
    "attempts": (100, lambda n: tool(risk="read", attempts=n)(nothing), "100"),
    "inline": (5, lambda n: tool(risk="read", inline=True, timeout=n)(nothing), "at most 5"),
}


@pytest.mark.parametrize("what", REFUSED)
def test_it_is_taken_at_its_limit_and_refused_past_it(what):
    limit, make, words = REFUSED[what]
    make(limit)
    with pytest.raises(ValueError, match=words):
        make(limit + 1)


@pytest.mark.parametrize("name", ["secret", "jwt_key"])
def test_a_secret_of_the_console_needs_32_characters(name):
    Verifier(Settings(**TRUST | {name: "x" * 32}))
    with pytest.raises(ValueError, match=f"{name.upper()} needs 32"):
        Verifier(Settings(**TRUST | {name: "x" * 31}))


async def test_a_decision_of_256_kb_and_a_run_id_of_255_bytes(serve):
    async with serve(Shop().agent(), model=[call("refund", order_id="A1", amount=1)]) as client:
        with pytest.raises(ValueError, match="255 bytes"):
            await start(client, run_id=text_of(256))
        run = await start(client, run_id=text_of(255))
        await review_of(run)

        def edit(text):
            about = {"review_id": "none", "reviewer": SUPPORT, "decision_id": "d"}
            return Decision(decision="edit", arguments={"a": text}, **about)

        at, past = padded(edit, 256 * KB), padded(edit, 256 * KB + 1)
        about = {"reviewer": SUPPORT, "decision_id": "d"}
        judged = await run.edit("none", arguments=at.arguments, **about)
        with pytest.raises(ValueError, match="256 KB"):
            await run.edit("none", arguments=past.arguments, **about)
        refused = await handle_of(client, run).execute_update("decide", raw(past.to_bytes()))
    assert "no open review" in judged.reason
    assert (refused["applied"], "256 KB" in refused["reason"]) == (False, True)


def test_64_kb_of_json_outside_the_strings():
    def body(spaces):
        return [raw(b'{"text":"' + b"x" * 100 * KB + b'"' + b" " * spaces + b"}")]

    assert len(receive(body(64 * KB - 3), 256 * KB)["text"]) == 100 * KB
    with pytest.raises(ValueError, match="64 KB outside its strings"):
        receive(body(64 * KB - 2), 256 * KB)
    edit = {"decision": "edit", "review_id": "r", "reviewer": SUPPORT}
    with pytest.raises(ValueError, match="64 KB outside its strings"):
        checked(Decision, edit | {"arguments": {"a": [0] * 32 * KB}})


async def test_an_input_at_its_limit_is_served_although_json_makes_it_six_times_as_long(serve):
    text = "\x01" * 256 * KB
    async with serve(agent(model=Model(context_tokens=10**6)), model=["Read."]) as client:
        result, trace = await finish(client, text)
    assert (result.answer, events(trace, "said")[0].text == text) == ("Read.", True)


def inbox():
    return Mail(Journal(spec_for(agent())))


def test_100_unread_messages():
    mail = inbox()
    assert [mail.accept(Message(text="Hi.")).applied for _ in range(101)] == [True] * 100 + [False]


@pytest.mark.parametrize("over", [0, 1])
def test_384_kb_of_unread_messages(over):
    mail, first = inbox(), Message(text="x" * 256 * KB, id="1")
    second = padded(
        lambda text: Message(text=text, id="2"), 384 * KB - len(first.to_bytes()) + over
    )
    assert [mail.accept(first).applied, mail.accept(second).applied] == [True, not over]


def test_a_message_that_its_escapes_make_too_long_is_told_so():
    receipt = inbox().accept(Message(text='"' * 192 * KB))
    assert (receipt.applied, "over the limit of 384 KB" in receipt.reason) == (False, True)


@pytest.mark.parametrize(("window", "limit"), [(128_000, 32 * KB), (16_000, 6000), (4000, 3000)])
async def test_the_longest_result_that_is_shown_whole(serve, window, limit):
    @tool(risk="read")
    async def fetch(size: int) -> str:
        return text_of(size)

    script = [[call("fetch", size=limit), call("fetch", size=limit + 1)], "Read."]
    async with serve(agent(fetch, model=Model(context_tokens=window)), model=script) as client:
        at, past = seen((await finish(client))[1])
    assert (at.text, at.blob, past.blob.size) == (text_of(limit), None, limit + 1)
    assert len(past.text) < limit // 3


async def test_one_call_states_20_facts_of_500_characters(serve):
    @tool(risk="read")
    async def learn(ctx: Context) -> None:
        for n in range(21):
            ctx.fact(f"f{n}", "x" * (500 + n))

    async with serve(agent(learn), model=[call("learn"), "Known."]) as client:
        facts = (await finish(client))[1].state.facts
    assert [fact.key for fact in facts] == [f"f{n}" for n in range(20)]
    assert (facts[0].value, facts[1].value) == ("x" * 500, "x" * 499 + "…")


@pytest.mark.parametrize(("over", "finish"), [(0, "stop"), (1, "oversized")])
def test_a_reply_of_1_mb(over, finish):
    text = padded(lambda text: Reply(model="m", text=text), MB + over).text
    assert decoding.decoded(RawReply(text=text), [], Reply(model="m")).finish == finish


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize("what", ["body", "event", "stream"])
def test_how_much_of_a_response_is_read(what, over):
    event = sse(delta("stop", content="Hi."), done=False).rstrip()
    comment = b":" + b"x" * (MB - 2) + b"\n"
    pieces = {
        "body": [json.dumps(completion("Hi.")).encode().ljust(8 * MB + over)],
        "event": [event.ljust(8 * MB + over), b"\n\n"],
        "stream": [comment] * 63 + [event.ljust(MB + over)],
    }
    reader = Reader(chat.FORMAT, lambda text: None)
    for piece in pieces[what]:
        reader.feed(piece)
    assert reader.reply().text == ("" if over else "Hi.")
    assert reader.reply().oversized == over


def asked_for(count):
    journal = Journal(spec_for(Shop().agent()))
    wanted = [Call(tool="get_order", arguments={"order_id": f"A{n}"}) for n in range(count)]
    journal.record(replies.decided(journal.run, Reply(model="m", calls=wanted)))
    return journal


def hold(journal, texts):
    for each, text in zip(list(journal.run.calls), texts, strict=True):
        held = Hold(reason="Look.", rules=[Rule()])
        result = CallResult(
            outcome="returned", observation=calls.observation(each, "ok", text), hold=held
        )
        journal.record(calls.finished(journal.run, each, result))


@pytest.mark.parametrize(("over", "cut"), [(0, False), (1, True)])
def test_512_kb_of_held_results(over, cut):
    texts = ["x" * 30_000] * 17
    last = "y" * (512 * KB - len(json.dumps([*texts, ""], separators=(",", ":"))) + over)
    hold(journal := asked_for(18), [*texts, last])
    shown = [review.content for review in journal.run.reviews]
    assert shown == [*texts, "y" * 1999 + "…" if cut else last]


@pytest.mark.parametrize(("over", "count"), [(0, 8), (1, 7)])
def test_a_parent_is_shown_200_kb_of_reviews(over, count):
    hold(journal := asked_for(8), ["x"] * 8)
    for review in journal.run.reviews:
        review.content += "x" * (25 * KB - len(review.to_bytes()))
    review.content += "x" * over
    assert delegation.for_the_parent(journal.run) == journal.run.reviews[:count]


def test_a_context_of_10_000_entries():
    journal = Journal(spec_for(agent()))
    journal.record(ev.Said(text="More.", message_id="m") for _ in range(9998))
    assert (len(journal.run.context), compaction.due(journal.run)) == (10_000, None)
    journal.record(ev.Said(text="More.", message_id="m"))
    assert compaction.due(journal.run).keep <= 5000


@pytest.mark.parametrize(
    ("window", "tokens"), [(10**7, 6 * MB // 3), (128_000, 112_000), (8000, 6000)]
)
def test_a_context_fills_6_mb_or_the_window_less_room_for_a_reply(window, tokens):
    journal = Journal(spec_for(agent(), window))
    journal.record(ev.Said(text="x" * (tokens // 4), message_id="m") for _ in range(10))
    for more, due in ((0, False), (1, True)):
        fuller = Journal(journal.run.spec)
        fuller.record(each.model_copy() for each in journal.events[2:])
        room = tokens - fuller.run.context_tokens - 12
        fuller.record(ev.Said(text="xxx" * (room + more), message_id="m"))
        assert fuller.run.context_tokens == tokens + more
        assert bool(compaction.due(fuller.run)) == due


@pytest.mark.parametrize("over", [0, 1])
def test_the_next_run_takes_over_1200_kb_of_context(over):
    journal = Journal(spec_for(agent()))
    journal.record(ev.Said(text="x" * 100 * KB, message_id="m") for _ in range(11))
    journal.record(last := ev.Said(text="x", message_id="m"))
    last.text += "x" * (1200 * KB + over - sum(len(e.to_bytes()) for e in journal.events[1:]))
    taken = inheritance.inherited(journal.run).entries
    assert (taken == journal.events[1:], taken[-1]) == (not over, last)


@pytest.mark.parametrize("over", [0, 1])
def test_the_state_keeps_100_facts_and_30_of_each_other_list_and_shows_30_facts(over):
    facts = [Fact(key=f"f{n}", value="v", source="c1", tool="t") for n in range(100 + over)]
    items = [str(n) for n in range(30 + over)]
    flags = [Flag(text=item, source="c1") for item in items]
    change = Change(facts=facts, claims=items, missing=items, untrusted=items, flags=flags)
    kept = state.changed(State(), change)
    assert (kept.facts, kept.flags) == (facts[over:], flags[over:])
    assert kept.claims == kept.missing == kept.untrusted == items[over:]
    shown = state.short_form(State(facts=facts[: 30 + over]))
    assert (shown.count(" = "), "f0 = " in shown) == (30, not over)


def history_of(monkeypatch, events, size):
    info = SimpleNamespace(
        get_current_history_length=lambda: events, get_current_history_size=lambda: size
    )
    monkeypatch.setattr(workflow, "info", lambda: info)


@pytest.mark.parametrize("at", [(4000, 0, 0), (0, 3 * MB, 0), (0, 0, 1000)])
def test_a_run_continues_as_new_after_4000_events_3_mb_or_1000_signals(monkeypatch, at):
    work = SimpleNamespace(
        run=Journal(spec_for(agent())).run, journal=SimpleNamespace(listeners=[])
    )
    for (length, size, turns), due in (([max(n - 1, 0) for n in at], False), (at, True)):
        history_of(monkeypatch, length, size)
        assert Relay(work, None, SimpleNamespace(turns=turns), None).due() == due


def test_a_child_may_fill_its_parents_history_to_40_000_events_or_36_mb(monkeypatch):
    for length, size, full in ((40_000, 36 * MB, False), (40_001, 0, True), (0, 36 * MB + 1, True)):
        history_of(monkeypatch, length, size)
        assert delegating._history_is_full() == full


def result_of(journal):
    journal.record(stopping.cancelled(""))
    return ending.ended(journal.run).result


@pytest.mark.parametrize("over", [0, 1])
def test_a_result_has_the_latest_30_pieces_of_evidence(over):
    journal = asked_for(30 + over)
    for each in list(journal.run.calls):
        journal.record(calls.answer(journal.run, each, "ok", "Found."))
    ids = [each.id for each in result_of(journal).evidence]
    assert ids == [f"c{n + over}" for n in range(1, 31)]


@pytest.mark.parametrize("over", [0, 1])
def test_a_result_has_the_latest_256_kb_of_actions(over):
    def action(text):
        write = {"run_id": "r", "call": "c1", "tool": "refund", "arguments": {}, "key": "k"}
        return Action(**write, result=text, confirmed_by="tool")

    actions = [padded(action, KB + over), *[padded(action, KB)] * 255]
    journal = Journal(spec_for(Shop().agent()))
    journal.record(ev.Acted(action=each) for each in actions)
    result = result_of(journal)
    assert (result.actions, result.actions_omitted) == (actions[over:], over)


async def test_1000_notes_of_2000_characters():
    def note(number):
        return Note(id=f"n{number}", text="茶" * 2000, at=datetime.now(UTC))

    async with Store() as store:
        notes, db = store.notes("a", "u1"), store.database
        row = {"agent": "a", "user_id": "u1", "at": note(0).at, "body": ""}
        async with db.writing() as connection:
            await db.put(connection, tables.notes, [row | {"note_id": f"n{n}"} for n in range(999)])
        await notes._keep(note(999))
        with pytest.raises(ValueError, match="1000 notes already"):
            await notes._keep(note(1000))
        await store.notes("a", "u2")._keep(note(1000))
        await notes.correct("n0", "茶" * 2000)
        for longer in ("茶" * 2001, "茶" + " " * 2000):
            with pytest.raises(ValueError, match="2000 characters"):
                await notes.correct("n0", longer)


async def test_a_page_of_the_store_has_up_to_1000_items_for_up_to_400_roles():
    roles = [str(n) for n in range(401)]
    async with Store() as store:
        for listing in (store.runs, store.reviews):
            assert (await listing(limit=1000)).items == []
            with pytest.raises(ValueError, match="1 to 1000"):
                await listing(limit=1001)
        assert (await store.reviews(roles[:400])).items == []
        with pytest.raises(ValueError, match="at most 400"):
            await store.reviews(roles)


async def test_the_limits_of_the_http_api(temporal_server, monkeypatch):
    monkeypatch.setenv("STEPWELL_ENCRYPTION_KEYS", "A" * 43 + "=")
    headers = bearer("a1", "auditor") | {"Content-Type": "application/json"}
    queries = [("runs?limit=", 200, 200), ("reviews?limit=", 200, 200)]
    queries += [("result?run=none&wait=", 60, 404)]
    async with idle(temporal_server) as http:
        for query, limit, status in queries:
            answers = [
                await http.get(f"/api/{query}{n}", headers=headers) for n in (limit, limit + 1)
            ]
            assert [answer.status_code for answer in answers] == [status, 422]
        bodies = [("/api/cancel?run=none", b"{}", 2 * MB, 404)]
        bodies += [("/codec/decode", b'{"payloads": []}', 8 * MB, 200)]
        for path, body, limit, status in bodies:
            sent = [body.ljust(size) for size in (limit, limit + 1)]
            answers = [await http.post(path, content=each, headers=headers) for each in sent]
            assert [answer.status_code for answer in answers] == [status, 413]


def test_a_case_file_of_32_mb(tmp_path):
    case = (Path(__file__).parent / "released" / "version_1" / "case.json").read_bytes()
    (path := tmp_path / "case.json").write_bytes(case.ljust(32 * MB))
    assert cases.load(path).name == "refunded"
    path.write_bytes(case.ljust(32 * MB + 1))
    with pytest.raises(ValueError, match="32 MB"):
        cases.load(path)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_a_history_file_at_a_lowered_limit(tmp_path, monkeypatch, packed):
    assert exported.MOST_BYTES == 256 * MB
    monkeypatch.setattr(exported, "MOST_BYTES", MB)
    history, path = json.dumps(read("waiting")).encode(), tmp_path / "history.json"
    path.write_bytes(packed(history.ljust(MB)))
    assert exported.load(path).workflow_id == "approved"
    path.write_bytes(packed(history.ljust(MB + 1)))
    with pytest.raises(ValueError, match="it is over 1 MB"):
        exported.load(path)


def test_a_form_has_groups_of_12_fields_and_3_levels():
    def schema(value):
        if isinstance(value, str):
            return {"type": "string"}
        return {"type": "object", "properties": {key: schema(value[key]) for key in value}}

    def kinds(value):
        field, found = form_of(schema({"a": value}), {"a": value}), []
        while field.children:
            found.append((field := field.children[0]).kind)
        return found

    assert kinds(dict.fromkeys("abcdefghijkl", "x")) == ["group", "text"]
    assert kinds(dict.fromkeys("abcdefghijklm", "x")) == ["json"]
    assert kinds({"b": {"c": {"d": "x"}}}) == ["group", "group", "group", "text"]
    assert kinds({"b": {"c": {"d": {"e": "x"}}}}) == ["group", "group", "group", "json"]


def test_a_timeline_has_200_events_a_page():
    told = ev.Told(text="Hurry.")
    pages = [timeline_of([told] * count, None, lambda key, **_: key).pages for count in (200, 201)]
    assert pages == [1, 2]


def test_a_span_has_8000_characters_of_a_text_and_a_timeline_4000():
    def in_a_timeline(text):
        found = Observation(id="c1", tool="t", status="ok", text=text)
        return evidence_of([ev.Observed(observation=found)])[0].excerpt

    for show, limit in ((content.text, 8000), (in_a_timeline, 4000)):
        assert show("x" * limit) == "x" * limit
        assert show("x" * (limit + 1)) == "x" * (limit - 1) + "…"
