"""The race's `prompts` workload: the cache arithmetic, the mock's script and the targets."""

import json

import pytest

from benchmarks.race import report, script, task
from benchmarks.race.prompt_cache import COST, EXTENDING, FOLLOWING, SENT, Request, figures


def message(letter):
    """Of 1 KB in canonical form."""
    return {"role": "user", "content": letter * (1000 - len('{"content":"","role":"user"}'))}


def body(letters, tools=()):
    return {"messages": [message(letter) for letter in letters], "tools": offered(*tools)}


def offered(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


@pytest.mark.parametrize(
    ("run", "extending", "hit", "written"),
    [
        pytest.param(["ab"], 0, 0, 2, id="a cold cache"),
        pytest.param(["a", "ab", "abc"], 2, 3, 3, id="messages are only added"),
        pytest.param(["ax", "abx", "abcx"], 0, 0, 9, id="a note moves to the end"),
        pytest.param(["a", "abx", "abcx"], 1, 2, 6, id="an older request still hits"),
        pytest.param(["ab", "a", "abc"], 1, 2, 4, id="the longest hits, not the latest"),
        pytest.param(["ab", "ab"], 1, 2, 2, id="a retry"),
    ],
)
def test_the_figures_of_a_run(run, extending, hit, written):
    assert figures([body(letters) for letters in run]) == {
        SENT: hit + written,
        FOLLOWING: len(run) - 1,
        EXTENDING: extending,
        COST: pytest.approx(0.1 * hit + 1.25 * written),
    }


@pytest.mark.parametrize("tools", [[], ["x"], ["y", "x"], ["x", "y", "z"]])
def test_other_tools_miss(tools):
    assert figures([body("a", ["x", "y"]), body("ab", tools)])[EXTENDING] == 0


def test_text_added_to_the_last_message_misses():
    longer = body("a")
    longer["messages"][0]["content"] += " and a note"
    assert figures([body("a"), longer])[EXTENDING] == 0


def test_only_tools_and_messages_count_and_in_one_form():
    one = {"messages": [{"role": "user", "content": "é"}], "tools": [{"a": 1}], "stream": True}
    other = {"tools": [{"a": 1}], "messages": [{"content": "é", "role": "user"}]}
    assert Request.from_body(one) == Request.from_body(other)
    assert Request.from_body(one).size == len('{"a":1}{"content":"é","role":"user"}'.encode())


@pytest.mark.parametrize("notes", ["none", "in the result", "as user messages"])
@pytest.mark.parametrize("planning", [[], ["update_plan"]])
def test_the_mock_plans_if_it_can_and_then_makes_every_lookup(planning, notes):
    messages, called = [{"role": "user", "content": task.prompt(6, recorded=True)}], []
    request = {"messages": messages, "tools": offered("lookup", *planning)}
    for _ in range(len(planning) + 6):
        reply = script.reply(request)
        (call,) = reply["tool_calls"]
        called.append(call["function"]["name"])
        arguments = json.loads(call["function"]["arguments"])
        result = task.record(arguments["i"]) if "i" in arguments else "Noted."
        result += "\n\nA note." if notes == "in the result" else ""
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        if notes == "as user messages":
            messages.append({"role": "user", "content": "A note."})
    assert called == planning + ["lookup"] * 6
    assert script.reply(request)["content"] == task.answer(6, 6 * task.RESULT_BYTES)


def measured(cost, extending=21):
    return {FOLLOWING: 21, EXTENDING: extending, COST: cost}


def verdicts(results):
    return [met for _, met in report.against_targets(results)]


@pytest.mark.parametrize("name", ["stepwell_default", "stepwell_inline"])
@pytest.mark.parametrize("cheapest", report.ALL_PEERS)
@pytest.mark.parametrize(("cost", "met"), [(115, True), (116, False)])
def test_cost_is_judged_by_the_cheapest_peer_and_no_floor(name, cheapest, cost, met):
    results = dict.fromkeys(report.ALL_PEERS, measured(200)) | {"floor_default": measured(50)}
    assert verdicts(results | {cheapest: measured(100), name: measured(cost)}) == [met, True]


def test_every_other_runtime_is_a_peer():
    others = {name for name in task.CONTENDERS if not name.startswith(("stepwell", "floor"))}
    assert set(report.ALL_PEERS) == others


def test_one_request_that_does_not_extend_misses_even_with_no_peer():
    assert verdicts({"stepwell_default": measured(100, extending=20)}) == [False]


def test_speed_is_judged_by_the_peers_on_temporal_alone():
    speeds = {"stepwell_default": 50, "temporal_openai": 30, "langgraph_pg": 80}
    assert verdicts({name: {"steps/s": speed} for name, speed in speeds.items()}) == [True]


@pytest.mark.parametrize(
    ("measure", "good", "bad"),
    [("long run activities", 100, 101), ("long run KB", 105, 106), ("steps/s", 96, 94)],
)
def test_a_plain_agent_is_held_to_what_the_release_cost(measure, good, bad):
    for value, met in ((good, True), (bad, False)):
        results = {"stepwell_release": {measure: 100}, "stepwell_default": {measure: value}}
        assert verdicts(results) == [met]
