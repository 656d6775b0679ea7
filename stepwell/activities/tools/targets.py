"""The gate's look at where a call's targets came from.

What has left the context, by compaction or with an earlier turn, is in the
histories of the run, of the runs that it continues, and of a sub-agent's parents.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from stepwell.activities.runtime import Runtime, log, run_id
from stepwell.agents.tools import Tool
from stepwell.checks.figures import field_names
from stepwell.checks.target_sources import FROM_THE_USER, TRUSTED, Search
from stepwell.checks.targets import Target, targets_of
from stepwell.history import traces
from stepwell.loop.context import observations
from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Json, clip
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.reviews import TargetSource
from stepwell.store import StoreError

HISTORY_SECONDS = 10
SOURCES_SHOWN = 30


async def sources_of(
    runtime: Runtime, job: jobs.CallJob, tool: Tool[..., Any], arguments: Json
) -> list[TargetSource] | None:
    """Those that are not accepted come first. None if the call has no target to go by."""
    entries = (await runtime.contexts.load(job)).entries
    untrusted = "\n".join(seen.text for seen in observations(entries) if seen.untrusted)
    each = targets_of(arguments, tool.targets, untrusted, set(field_names(tool.signature.schema)))
    found = list(await asyncio.to_thread(dict.fromkeys, each))
    if len(found) > limits.TARGETS:
        over = f"over {limits.TARGETS} values"
        return [
            TargetSource(argument=found[-1].argument, value=over, origin="model", accepted=False)
        ]
    search = Search({target.value for target in found})

    def is_accepted(target: Target) -> bool:
        strict = tool.destructive and target.declared and job.untrusted
        return search.source(target.value).origin in (FROM_THE_USER if strict else TRUSTED)

    started = entries[0]
    assert isinstance(started, ev.Started)
    await asyncio.to_thread(_search_the_start, search, started, tool)
    if not _lacks_some(entries, started):
        await _search(runtime, search, entries, started)
    else:  # What has left the context may show that a result in it is only an echo.
        await _search(runtime, search, [e for e in entries if isinstance(e, ev.Said)], started)
        try:
            async with asyncio.timeout(HISTORY_SECONDS):
                await _search_histories(runtime, search, lambda: all(map(is_accepted, found)))
            await _search(runtime, search, entries, started)
        except Exception as error:  # A person is asked, as for any target with no source.
            log.warning(
                "Run %s: its history could not be searched (%s).", run_id(), type(error).__name__
            )
    sources = [
        TargetSource(
            argument=target.argument,
            value=clip(target.value, 300),
            accepted=is_accepted(target),
            **vars(search.source(target.value)),
        )
        for target in found
    ]
    if all(each.accepted for each in sources) and not any(target.declared for target in found):
        return None
    return sorted(sources, key=lambda each: each.accepted)[:SOURCES_SHOWN]


def _search_the_start(search: Search, started: ev.Started, tool: Tool[..., Any]) -> None:
    search.in_data([started.user.id, started.user.tenant, started.user.attributes], "identity")
    search.in_data(started.context, "context")
    declared = tool.signature.schema.get("properties", {}).values()
    search.in_data(
        [[each.get(k) for k in ("default", "enum", "const")] for each in declared], "agent"
    )
    # A small number or a common word is in most instructions by chance.
    distinct = Search(
        [value for value in search.values if re.search(r"[@/]|\w\.\w|\d{5}", value)], search.found
    )
    distinct.in_words(started.spec.instructions, "agent")


def _lacks_some(entries: Sequence[ev.Entry], started: ev.Started) -> bool:
    return bool(started.parent) or any(isinstance(entry, ev.Recap) for entry in entries)


async def _search(
    runtime: Runtime, search: Search, events: Sequence[ev.Event | ev.Entry], started: ev.Started
) -> None:
    specs = [started.spec, *(each.spec for each in runtime.agents.values())]
    writes = {tool.name for spec in specs for tool in spec.tools if tool.writes}
    whole = [await _with_whole_result(runtime, event) for event in events]
    await asyncio.to_thread(search.in_events, whole, writes, own_words=started.parent is None)


async def _with_whole_result(runtime: Runtime, event: ev.Event | ev.Entry) -> ev.Event | ev.Entry:
    seen = event.observation if isinstance(event, ev.Observed) else None
    if seen and seen.blob and (seen.trusted or not seen.untrusted):
        with suppress(StoreError):
            if text := await runtime.store.blob(seen.blob.digest):
                return ev.Observed(observation=seen.model_copy(update={"text": text}))
    return event


async def _search_histories(runtime: Runtime, search: Search, is_done: Callable[[], bool]) -> None:
    next_id: str | None = run_id()
    for _ in range(limits.TURNS_SEARCHED):
        if next_id is None or is_done():
            return
        try:
            events = (await traces.find(runtime.temporal, lambda: runtime.store, next_id)).events
        except RunNotFound:
            return
        if not (events and isinstance(started := events[0], ev.Started)):
            return
        await _search(runtime, search, events, started)
        next_id = started.parent.run_id if started.parent else started.after
