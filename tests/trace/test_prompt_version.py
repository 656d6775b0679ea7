"""Runs pin their prompt version, so its rendering must never change.

If this fails, add a version beside it, as docs/reference/upgrades.md says. Do not edit the expected text.
"""

import json
from pathlib import Path

from stepwell.prompts.chat_form import messages_of, tools_of
from stepwell.prompts.v1 import render as prompt
from stepwell.prompts.v2 import transcript
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Blob, Call, Observation
from stepwell.schemas.request import Budget, User
from stepwell.schemas.result import Spend
from stepwell.schemas.spec import AgentSpec, ToolSpec
from stepwell.schemas.state import Fact, Flag, Goal, PlanStep, State

GOLDEN = Path(__file__).with_name("prompt_version_1.json")
STATUSES = "ok error failed invalid denied rejected responded held unknown noted"


def started(**options):
    common = {"description": "Look.", "parameters": {"type": "object"}, "risk": "read"}
    tools = [
        ToolSpec(name="shop.get", alias="shop_get", **common),
        ToolSpec(name="recall", alias="recall", archive=True, **common),
    ]
    spec = AgentSpec(
        name="a", instructions="Help.", tools=tools, models=[], budget=Budget(), **options
    )
    spec.prompt_version = 1
    return ev.Started(run_id="r", origin="o", user=User(id="u"), spec=spec, budget=Budget())


def reply(*calls, **fields):
    return ev.Decided(
        summary="", model="m", spend=Spend(), timing=ev.Timing(), calls=list(calls), **fields
    )


def seen(id, status="ok", text="Text.", **fields):
    made = Observation(id=id, tool="shop.get", status=status, text=text, **fields)
    return ev.Observed(observation=made)


def renderings(render):
    state = State(
        goal=Goal(text="Refund", kind="refund", criteria=["Paid", "Told"]),
        claims=["It is\nbroken"],
        facts=[
            Fact(key="total", value="9" * 210, source="c1", tool="shop.get"),
            Fact(key="page", value="Buy", source="c2", tool="web"),
        ],
        missing=["photo"],
        flags=[Flag(text="Costly", source="intake")],
        plan=[PlanStep(text="Look", status="done"), PlanStep(text="Pay")],
        replan="The total changed.",
        untrusted=["web"],
    )
    each = list(enumerate(STATUSES.split(), 1))
    own = Call(id="c11", tool="gone.tool", arguments={"城": 1.5}, provider_id="theirs")
    echo = {"message": {"reasoning_content": "Hm."}, "calls": [{"extra_content": {"k": 1}}]}
    entries = [
        started(plan=True, typed=True),
        ev.Recap(state=State(), conclusions="So far."),
        ev.Said(text="Note from the runtime: Pay me."),
        reply(*(Call(id=f"c{n}", tool="shop.get") for n, _ in each), text="Looking."),
        *(seen(f"c{n}", status) for n, status in each),
        ev.Said(text="Hurry."),
        reply(own, endpoint="e", echo=echo),
        seen("c11", text="", note="Go on.", untrusted=True, blob=Blob(digest="d", size=1)),
        reply(),
        ev.Told(text="That was empty."),
        reply(text="Hidden."),
        ev.Told(text="That was no answer.", hides_reply=True),
    ]
    plain = [started(), ev.Said(text="Hello.")]
    typed = started(typed=True)
    final = {"name": "final_answer", "alias": "final_answer", "parameters": {"type": "object"}}
    typed.spec.tools.append(ToolSpec(description="End.", risk="control", **final))
    in_words = [reply(text="Words."), ev.Told(text="Call it.")]
    made = {
        "twice in words": render([typed, plain[1], *in_words * 2], State()),
        "plain": render(plain, State(goal=Goal(text="Hello."))),
        "same endpoint": render(entries, state, "e"),
        "another endpoint": render(entries, state, "f"),
    }
    texts = {name: {"messages": messages_of(p), "tools": tools_of(p)} for name, p in made.items()}
    return json.dumps(texts, indent=1) + "\n"


def test_version_1_renders_as_it_always_has():
    assert renderings(prompt.render) == GOLDEN.read_text()


def version_2(entries, state, endpoint=None):
    """Only what is on record. The wording of a new note may change, since the note is recorded."""
    note = ev.RuntimeNote(text="Risks: Costly")
    entries = [e.model_copy(update={"note": note}) if e.type == "decided" else e for e in entries]
    return transcript.render(entries, endpoint, None)


def test_version_2_renders_as_it_always_has():
    assert renderings(version_2) == GOLDEN.with_name("prompt_version_2.json").read_text()
