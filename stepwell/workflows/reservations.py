"""The move that keeps a run and its reservations in step."""

from temporalio import workflow

from stepwell.loop.rules import store_sync
from stepwell.schemas import jobs
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner

OPTIONS = ActivityOptions(attempts=2, summary="Update the run's reservations")


async def sync(runner: ActivityRunner) -> None:
    run = runner.run
    sent = store_sync.state(run).model_copy(deep=True)
    job = jobs.SyncJob(
        agent=run.spec.name,
        user=run.user,
        settlements=sent.unstored,
        reviews=store_sync.watched(run),
    )
    try:
        found = await runner.execute(jobs.SYNC_RESERVATIONS, job, jobs.Synced, OPTIONS)
    except ActivityFailed as error:
        runner.record(store_sync.failed(run, error.message))
        if seconds := store_sync.pause_before_stopping(run):
            await workflow.sleep(seconds, summary="Pause before freeing an undone write's key")
    else:
        runner.record(store_sync.synced(run, found, sent))
