"""The activity in which a run tells the store what it has settled, and which reviews it has open."""

from temporalio import activity

from stepwell.activities.reservations.obstacles import made_write
from stepwell.activities.reservations.provisional import is_provisional
from stepwell.activities.reservations.recheck import request_rechecks
from stepwell.activities.reservations.reserver import related_reviews
from stepwell.activities.runtime import Runtime, failure, run_id
from stepwell.schemas import jobs
from stepwell.store import StoreError, write_watchers
from stepwell.store.reservations import Place
from stepwell.store.write_watchers import Watcher

RUNS_TOLD_OF_A_REVIEW = 50


async def sync(runtime: Runtime, job: jobs.SyncJob) -> jobs.Synced:
    try:
        return await _sync(runtime, job)
    except StoreError as error:
        raise failure(str(error), "store") from None


async def _sync(runtime: Runtime, job: jobs.SyncJob) -> jobs.Synced:
    store, now, own = await runtime.reservations(), activity.info().started_time, run_id()
    watchers = [Watcher(r.reservation.id or "", own, r.id, r.kind, now) for r in job.reviews]
    place = Place(job.user.tenant, runtime.temporal.namespace, activity.info().task_queue)
    woken: list[str] = []
    for each in job.settlements:
        if each.undone:
            woken += await store.settle_undone(each, place, now)
        elif each.made:
            woken += await store.made(each.reservation, each.result, now, bool(each.unverified))
        else:
            woken += await store.free(each.reservation)
    concerned = await write_watchers.set_reviews(store.database, own, watchers)
    others = dict.fromkeys([*woken, *concerned[:RUNS_TOLD_OF_A_REVIEW]])
    await request_rechecks(runtime, [each for each in others if each != own])
    found = jobs.Synced()
    for review in job.reviews:
        row, watchers = await store.find(review.reservation.id or "")
        found.related[review.id] = []
        if review.kind == "outcome":
            if not (row and row.unsettled and row.reservation == review.reservation):
                found.settled.append(review.id)
        elif row and row.state == "made" and not await is_provisional(runtime, job, row):
            found.made[review.id] = made_write(row, job.user)
        else:
            rest = [w for w in watchers if (w.run_id, w.review_id) != (own, review.id)]
            found.related[review.id] = related_reviews(rest)
    return found
