"""A prompt's last words. They are part of its version, so these texts may not change."""

import pytest

from stepwell import requires
from stepwell.loop import prompt, side_prompts
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Call, Observation
from stepwell.schemas.result import Spend
from stepwell.schemas.state import Goal, State
from tests.helpers import Shop, agent
from tests.rules import Journal, spec_for

ASKED = "Do what the user has just asked. Call the tool for it now."
OPEN = "If the user's request needs another tool call, make it now. If not, answer the user."
AGAIN = (
    "Your call to refund did not run. "
    "Unless the results rule it out, reply with that call alone, and no other words."
)
DENIED = "That was denied. If it says what to do, do that. If not, tell the user why, briefly."
DONE = "The call to refund is done. Unless something else is left, answer the user now."
READ = {"get_order": "ok"}
BUDGET = ev.Told(text="Wrap up.", about="budget")
AS_TEXT = ev.Told(text="Not delivered.", hides_reply=True, missed_call="refund")


def last_words(steps, make=None, **options):
    """A step is an event, or a reply's calls as their tools and how they ended."""
    journal = Journal(spec_for((make or Shop().agent)(**options)))
    entries = list(journal.run.context)
    for n, step in enumerate(steps):
        if not isinstance(step, dict):
            entries.append(step)
            continue
        calls = [Call(id=f"c{n}{m}", tool=tool) for m, tool in enumerate(step)]
        entries.append(
            ev.Decided(summary="", model="m", spend=Spend(), timing=ev.Timing(), calls=calls)
        )
        entries += [
            ev.Observed(observation=Observation(id=c.id, tool=c.tool, status=step[c.tool], text=""))
            for c in calls
        ]
    state = State(goal=Goal(text="Refund.", kind="refund"))
    return prompt.render(entries, state).messages[-1]["content"].splitlines()[-1]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([], ASKED),
        ([READ], OPEN),
        ([READ, ev.Said(text="Go on.")], ASKED),
        ([READ, {"refund": "ok"}], DONE),
        ([READ, BUDGET], "Answer the user now."),
        ([READ | {"refund": "held"}], AGAIN),
        ([{"refund": "denied"}, READ], AGAIN),
        ([READ, {}, AS_TEXT], AGAIN),
        ([READ, {}, AS_TEXT, READ], OPEN),
        ([{"refund": "denied"}], DENIED),
        ([READ, {"refund": "denied"}], DENIED),
        ([{"refund": "rejected"}, READ], OPEN),
        ([{"refund": "unknown"}, READ], OPEN),
        ([{"refund": "denied"}, {"get_order": "error"}], OPEN),
        ([{"refund": "denied"}, READ, READ], OPEN),
        ([{"refund": "denied"}, READ, {"refund": "denied"}, READ], OPEN),
        ([READ | {"refund": "held"}, READ], OPEN),
        ([{"refund": "denied"}, ev.Said(text="Leave it."), READ], OPEN),
    ],
)
def test_a_write_is_suggested_once_and_only_if_the_model_asked_for_it_in_vain(steps, words):
    assert last_words(steps) == words


def test_what_is_due_comes_first():
    required = {"checks": [requires("get_order")]}
    assert last_words([], **required) == "You cannot answer yet. Call get_order now."
    assert last_words([{"get_order": "denied"}], **required) == DENIED
    assert last_words([], plan=True) == "You cannot answer yet. Call update_plan now."


def test_an_agent_without_tools_is_not_told_to_call_one():
    assert last_words([], agent) == "Answer the user now."


def test_a_typed_agent_is_never_told_to_answer_in_words():
    words = (
        "Reply with a tool call alone, and no other words. If the task is done, call final_answer."
    )
    assert last_words([READ], output=int) == words
    assert last_words([READ, BUDGET], output=int) == "Call final_answer now."


@pytest.mark.parametrize(("count", "offered"), [(0, False), (2, True), (100, True), (101, False)])
def test_intake_may_miss_only_what_a_tool_can_settle(count, offered):
    spec = spec_for(Shop().agent())
    spec.tools[0].settles = names = [f"item {n}" for n in range(count)]
    schema = side_prompts.intake(Journal(spec).run.context, State()).schema["schema"]
    assert schema["properties"]["missing"]["items"].get("enum") == (names if offered else None)
    assert "enum" not in schema["properties"]["claims"]["items"]
