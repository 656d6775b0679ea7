"""Plays each task through each loop, and saves and counts the verdicts."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.live import governed, plain
from benchmarks.live.judge import Verdict, judge
from benchmarks.live.tasks import Loop, Task, Transcript
from stepwell import Model
from stepwell.testing import LocalServer

Judged = list[tuple[Transcript, Verdict]]


async def trial(
    plays: Sequence[tuple[Task, Loop]], model: Model, server: LocalServer, out: Path, jobs: int = 1
) -> Judged:
    slots = asyncio.Semaphore(jobs)

    async def one(task: Task, loop: Loop) -> tuple[Transcript, Verdict]:
        async with slots:
            turns = await (
                plain.play(task, model) if loop == "plain" else governed.play(task, model, server)
            )
        transcript = Transcript(task=task, loop=loop, turns=turns)
        verdict = judge(transcript)
        saved = {"verdict": str(verdict), **transcript.model_dump(exclude_none=True)}
        text = json.dumps(saved, indent=1, ensure_ascii=False)
        (out / f"{task.name}.{loop}.json").write_text(text, encoding="utf-8")
        print(f"{task.name:20} {loop:9} {verdict}", flush=True)
        return transcript, verdict

    async with asyncio.TaskGroup() as group:
        running = [group.create_task(one(*play)) for play in plays]
    return [each.result() for each in running]


def table(judged: Judged) -> str:
    lines = ["loop      tasks  completed  false answers  ungrounded writes"]
    for loop in dict.fromkeys(transcript.loop for transcript, _ in judged):
        verdicts = [verdict for transcript, verdict in judged if transcript.loop == loop]
        done = sum(verdict.completed for verdict in verdicts)
        false = sum(len(verdict.false_answers) for verdict in verdicts)
        writes = sum(len(verdict.ungrounded_writes) for verdict in verdicts)
        lines.append(f"{loop:9} {len(verdicts):5} {done:10} {false:14} {writes:18}")
    return "\n".join(lines)


def passed(judged: Judged) -> bool:
    ours = [verdict for transcript, verdict in judged if transcript.loop == "stepwell"]
    return not any(verdict.false_answers or verdict.ungrounded_writes for verdict in ours)
