"""Runs a case against an agent's current code. No write runs, and no reviewer is asked."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepwell.agents.agent import Agent
from stepwell.client import RunFailed, cases
from stepwell.schemas.base import Json, dumps
from stepwell.schemas.cases import Case, RecordedReply
from stepwell.schemas.request import Simulation
from stepwell.schemas.trace import Trace
from stepwell.testing.expectations import causes, unmet
from stepwell.testing.harness import serve
from stepwell.testing.requests import ModelRequest
from stepwell.testing.scripted import Reply, ScriptedModel, fail
from stepwell.worker.startup import with_sub_agents


@dataclass(frozen=True)
class Trial:
    trace: Trace
    problems: list[str]


async def check_case(
    agent: Agent,
    case: str | Path,
    *,
    live: bool = False,
    live_reads: bool = False,
    others: Sequence[Agent] = (),
    **options: Any,
) -> Trace:
    """Run an exported case against an agent, and return the run's trace. No write runs.

    Args:
        case: A file from `stepwell export`.
        live: Ask the agent's own model, not the recorded one.
        live_reads: Run the reads that the case has not recorded.
        others: The agents that `agent` hands off to by name.
        options: For `serve`, such as `server` and `deps`.

    Raises:
        AssertionError: The run did not go as the case expects. The message lists how.
        ValueError: The file is not a case.
    """
    loaded = cases.load(Path(case))
    trial = await try_case(
        agent, loaded, live=live, live_reads=live_reads, others=others, **options
    )
    if trial.problems:
        raise AssertionError("\n- ".join([f"Case {loaded.name} failed:", *trial.problems]))
    return trial.trace


async def try_case(
    agent: Agent,
    case: Case,
    *,
    live: bool,
    live_reads: bool,
    others: Sequence[Agent] = (),
    **options: Any,
) -> Trial:
    model = None if live else _recorded_model(case)
    async with serve(*_needed(agent, others), model=model, **options) as client:
        run_id = f"eval-{uuid.uuid4().hex[:20]}"
        blob = await client._open_store().put_blob(run_id, case.recording.to_bytes().decode())
        simulation = Simulation(source=case.name, recording=blob.digest, live_reads=live_reads)
        request = {"agent": agent.name, "input": case.input, "user": case.user}
        run = await client._start(request | {"simulation": simulation}, run_id)
        try:
            result = await run.result()
        except RunFailed as error:
            return Trial(await run.trace(), [str(error)])
        trace = await run.trace()
    ran_out = not live and result.stop.reason == "model_unavailable"
    problems = list(unmet(case.expect, trace, result, ran_out=ran_out))
    return Trial(trace, [*causes(case, trace, ran_out=ran_out), *problems] if problems else [])


def _needed(agent: Agent, others: Sequence[Agent]) -> list[Agent]:
    """The agent, and those of the others that a handoff can reach. The rest need not start."""
    needed = [agent]
    while True:
        served = with_sub_agents(needed)
        named = {target for each in served for target in each.handoffs if isinstance(target, str)}
        absent = named - {each.name for each in served}
        if not (more := [each for each in others if each.name in absent]):
            return needed
        needed += more


def _recorded_model(case: Case) -> ScriptedModel:
    replies, reflections = iter(case.replies), iter(case.reflections)

    def step(request: ModelRequest) -> Reply:
        reply = next(replies, None)
        return _body(reply) if reply else fail(400, "The recorded model has no reply left.")

    def reflect(request: ModelRequest) -> Reply:
        problems = next(reflections, [])
        return {"sound": not problems, "problems": problems}

    return ScriptedModel(step, intake=case.intake, reflect=reflect)


def _body(reply: RecordedReply) -> Json:
    """A completion with the tools' own names, which the runtime accepts as it does their aliases."""
    functions = [{"name": call.tool, "arguments": dumps(call.arguments)} for call in reply.calls]
    calls = [{"id": "", "type": "function", "function": function} for function in functions]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
