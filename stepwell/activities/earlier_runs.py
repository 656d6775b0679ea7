"""Fetches what a run takes over from an ended one: as its next turn, to resume it, or to undo it."""

from stepwell.activities import carried, sub_agents
from stepwell.activities.runtime import Runtime, failure
from stepwell.activities.versions import require_known
from stepwell.history import traces
from stepwell.history.reader import History
from stepwell.loop.reducer.apply import rebuild
from stepwell.loop.rules import conversation, resume, undo_runs
from stepwell.schemas import jobs
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.request import User, same_person
from stepwell.schemas.run import RunState
from stepwell.store import StoreError


async def inherit(runtime: Runtime, job: jobs.InheritJob) -> jobs.EarlierRun:
    _, run = await _ended(runtime, "after", job.after, job.user)
    return await _next_turn(runtime, run)


async def to_resume(runtime: Runtime, job: jobs.InheritJob) -> jobs.EarlierRun:
    record, run = await _ended(runtime, "resume", job.after, job.user)
    if problem := resume.obstacle(run):
        raise _refusal(f"resume: {problem}")
    if await _was_undone_since(runtime, record):
        raise _refusal(f"resume: writes of run {job.after!r} have been undone. Start a new run.")
    earlier = await _next_turn(runtime, run)
    assert earlier.inherited is not None
    earlier.inherited = resume.inherited(run, record.events, earlier.inherited)
    return earlier


async def _was_undone_since(runtime: Runtime, record: History) -> bool:
    try:
        for _, write in undo_runs.undoable(record.events).values():
            if await runtime.store.reservations.is_undone(write.key):
                return True
    except StoreError as error:
        raise failure(f"resume: the store could not be read. {error}", "store") from None
    return False


async def to_undo(runtime: Runtime, job: jobs.PrepareUndoJob) -> jobs.EarlierRun:
    record, run = await _ended(runtime, "undo", job.request.undo, job.request.user)
    try:
        return undo_runs.taken_over(run, record.events, job.request)
    except ValueError as error:
        raise _refusal(f"undo: {error}") from None


async def _next_turn(runtime: Runtime, run: RunState) -> jobs.EarlierRun:
    await sub_agents.catch_up(runtime, run)
    return jobs.EarlierRun(
        inherited=await carried.inherited_from(runtime, run),
        context=run.started.context,
        conversation=conversation.id_of(run),
    )


async def _ended(runtime: Runtime, field: str, run_id: str, user: User) -> tuple[History, RunState]:
    # One message for both cases, so that nobody can probe for other users' runs.
    unknown = f"{field}: this user has no run {run_id!r} that can be continued."
    try:
        record = await traces.find(runtime.temporal, lambda: runtime.store, run_id)
    except RunNotFound:
        raise _refusal(unknown) from None
    except StoreError as error:
        raise failure(f"{field}: run {run_id!r} could not be read. {error}", "store") from None
    run = rebuild(record.events)
    if run is None or not same_person(run.user, user):
        raise _refusal(unknown)
    if run.simulation:
        raise _refusal(
            f"{field}: run {run_id!r} is a simulation, so a real run cannot continue it."
        )
    if run.result is None and record.interruption is None:
        raise _refusal(f"{field}: run {run_id!r} has not ended. Send it a message, or wait for it.")
    require_known(record.events)
    return record, run


def _refusal(message: str) -> Exception:
    return failure(message, "request", retry=False)
