"""Gathers the sources that an answer's figures may come from, and finds those that have none."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stepwell.activities import files
from stepwell.activities.runtime import Runtime
from stepwell.activities.tools.archive import Archive
from stepwell.agents.context import Context
from stepwell.checks import dates, figures
from stepwell.loop.context import observations
from stepwell.prompts.v2.clock import zone_named
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import dumps
from stepwell.schemas.events import Entry, Recap, Said


async def ungrounded(
    runtime: Runtime, job: jobs.CheckJob, ctx: Context[Any], entries: Sequence[Entry], said: str
) -> list[str]:
    seen = observations(entries)
    sources = [entry.text for entry in entries if isinstance(entry, Said)]
    sources += [fact.value for fact in ctx.state.facts]
    sources += [each.text for each in seen if figures.is_source(each)]
    ran = [each for each in seen if each.is_evidence and not each.by_key]
    sources += [dumps(each.arguments) for each in ran if each.tool in job.written]
    sources += [each.id for each in seen]
    sources += [f"{file.id} {file.name or ''}" for file in ctx.files]
    if job.time_told:
        said = dates.without_the_time(said, job.time_told.astimezone(zone_named(job.user.timezone)))
    loose = await asyncio.to_thread(figures.ungrounded, said, sources)
    for file in (each for each in ctx.files if each.is_text):
        if not loose:
            break
        text = await files.read_text(runtime, file) or ""
        sources.append(await files.masked(runtime.served(job), text, 0, limits.MB))
        loose = await asyncio.to_thread(figures.ungrounded, said, sources)
    shortened = any(isinstance(entry, Recap) and entry.conclusions for entry in entries)
    if shortened or any(each.blob for each in seen):
        archive = Archive(runtime, job, job.earlier_runs or [])
        loose = [item for item in loose[:20] if not await _in_archive(archive, item)] + loose[20:]
    return loose


async def _in_archive(archive: Archive, item: str) -> bool:
    with suppress(Exception):
        async for seen, text in archive.find(containing=item):
            if not seen.is_evidence:
                continue
            around = await asyncio.to_thread(figures.mentions, text, item)
            if not await asyncio.to_thread(figures.ungrounded, item, around):
                return True
    return False
