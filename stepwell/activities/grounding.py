"""Gathers the sources that an answer's figures may come from, and finds those that have none."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from stepwell.activities import files
from stepwell.activities.runtime import Runtime
from stepwell.activities.tools.archive import Archive
from stepwell.agents.context import Context
from stepwell.checks import figures
from stepwell.json_values import leaves
from stepwell.loop.context import observations
from stepwell.prompts.parts import spec_of
from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import clip, dumps
from stepwell.schemas.events import Decided, Entry, Recap, Said
from stepwell.schemas.spec import AgentSpec

EARLIER_ANSWERS = 6


async def ungrounded(
    runtime: Runtime, job: jobs.CheckJob, ctx: Context[Any], entries: Sequence[Entry], said: str
) -> list[str]:
    seen = observations(entries)
    sources = [entry.text for entry in entries if isinstance(entry, Said)]
    sources += [dumps({fact.key.rpartition(".")[2]: fact.value}) for fact in ctx.state.facts]
    sources += [each.text for each in seen if figures.is_source(each)]
    ran = [each for each in seen if each.is_evidence and not each.by_key]
    sources += [dumps(each.arguments) for each in ran if each.tool in job.written]
    background = [*_declared(spec_of(entries)), " ".join(each.id for each in seen)]
    background += [f"{file.id} {file.name or ''}" for file in ctx.files]
    now = job.time_told and job.time_told.astimezone(zone_named(job.user.timezone))
    replies = [
        e.text for e in entries if isinstance(e, Decided) and e.text and e.text != job.answer
    ]
    check = partial(figures.ungrounded, said, sources, background, now, replies[-EARLIER_ANSWERS:])
    loose = await asyncio.to_thread(check)
    for file in (each for each in ctx.files if each.is_text):
        if not loose:
            break
        text = await files.read_text(runtime, file) or ""
        sources.append(await files.masked(runtime.served(job), text, 0, limits.MB))
        loose = await asyncio.to_thread(check)
    shortened = any(isinstance(entry, Recap) and entry.conclusions for entry in entries)
    if shortened or any(each.blob for each in seen):
        archive = Archive(runtime, job, job.earlier_runs or [])
        loose = [item for item in loose[:20] if not await _in_archive(archive, item)] + loose[20:]
    return loose


def reason(loose: Sequence[str]) -> str:
    """What the model is told. It may cost a read, and must never lead to a write."""
    listed = ", ".join(clip(item, 80) for item in loose[:10])
    return (
        f"No tool result, and nothing that the user said, has: {listed}. If you worked it out, "
        "show the working next to it. Otherwise look it up, or leave it out."
    )


def _declared(spec: AgentSpec) -> Iterator[str]:
    yield spec.instructions
    for tool in spec.offered:
        if tool.risk != "control":
            yield tool.description
            yield from _descriptions(tool.parameters)


def _descriptions(schema: Any) -> Iterator[str]:
    """A schema's words and choices. Its lengths and bounds say nothing to a user."""
    if isinstance(schema, dict):
        said = [schema.get("description"), schema.get("enum")]
        yield from leaves([each for each in said if not isinstance(each, dict)])
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _descriptions(part)


async def _in_archive(archive: Archive, item: str) -> bool:
    with suppress(Exception):
        for spelling in await asyncio.to_thread(figures.spellings, item):
            async for seen, text in archive.find(containing=spelling):
                if not seen.is_evidence:
                    continue
                around = await asyncio.to_thread(figures.mentions, text, spelling)
                if around and not await asyncio.to_thread(figures.ungrounded, item, (), around):
                    return True
    return False
