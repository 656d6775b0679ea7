"""One call's dealings with its reservation: the gate looks at it, and an attempt takes it."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection
from temporalio import activity

from stepwell.activities.database_check import WrongDatabase
from stepwell.activities.reservations import obstacles, recovery
from stepwell.activities.reservations.claims import NamedClaim, claim_of
from stepwell.activities.reservations.provisional import is_provisional
from stepwell.activities.runtime import Runtime, log, run_id
from stepwell.agents.tools import Tool
from stepwell.agents.verdicts import Denied
from stepwell.loop.rules.approval_basis import passes_more
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Json
from stepwell.schemas.call_results import Ruling
from stepwell.schemas.reservations import Reservation, WriteRecord
from stepwell.schemas.reviews import LimitUse, RelatedReview
from stepwell.store import StoreError, write_watchers
from stepwell.store.reservations import SECONDS, Reservations, Standing, WriteRow, next_generation
from stepwell.store.write_watchers import Watcher

STORE_SECONDS = 12
"""For all of one check. It must end before the gate does, which would deny the call."""

SLOW_GATE_SECONDS = 1
"""After a gate that took longer, the deadline is moved on before the write starts."""

OTHER_DATABASE = (
    "This worker does not share the database of the others, so it refuses writes that have a key, "
    "a lock or a limit. An operator must put that right; the worker's log says how."
)


@dataclass
class Finding:
    """What the store says of a call."""

    obstacle: Ruling | None = None
    reservation: Reservation | None = None
    limits: list[LimitUse] = field(default_factory=list)
    """Empty for a retry, which counts already."""
    related: list[RelatedReview] = field(default_factory=list)
    blocker: WriteRow | None = None
    made: WriteRow | None = None
    """The write that has used the key."""

    @property
    def is_passing(self) -> bool:
        """The obstacle is no answer to the call, so the gate need not judge it yet."""
        obstacle = self.obstacle and self.obstacle.obstacle
        return bool(
            obstacle and obstacle.kind not in ("made", "doubt") and not obstacle.provisional
        )


class Reserver:
    def __init__(self, runtime: Runtime, tool: Tool[..., Any], job: jobs.CallJob) -> None:
        self.runtime, self.tool, self._job = runtime, tool, job
        self.wanted = job.attempt.reservation if job.attempt else None
        self.token = uuid.uuid4().hex
        self.holds = False
        """The row is this attempt's to settle, or may be, if the store's answer was lost."""
        self._loop = asyncio.get_running_loop()
        self._began = self._deadline_set = self._loop.time()
        self._started_time = activity.info().started_time
        self._taken: Finding | None = None

    def now(self) -> datetime:
        """By Temporal's clock, which all workers share."""
        return self._started_time + timedelta(seconds=self._loop.time() - self._began)

    async def check(self, offered: dict[str, Any], arguments: Json, fingerprint: str) -> Finding:
        """Look at the row. For an attempt, also take it, unless something is in the way."""
        if self._taken:
            return self._taken
        named = await claim_of(self.tool, self._job.user.tenant, offered)
        if self._job.attempt and (moved := self._declaration_changed(named)):
            return Finding(moved)
        deadline = self._loop.time() + STORE_SECONDS
        try:
            async with asyncio.timeout_at(deadline):
                store = await self.runtime.reservations()
                if (undoes := self._job.undoes) and await store.is_undone(undoes.key):
                    return Finding(obstacles.undone_already(arguments, fingerprint, self.now()))
                if self._job.attempt:
                    found = await self._take(store, named, arguments, fingerprint)
                else:
                    found = await self._look(store, named)
                if found.made and await is_provisional(self.runtime, self._job, found.made):
                    found.obstacle = obstacles.provisional()
        except WrongDatabase as error:
            log.error("Run %s: %s was refused. %s", run_id(), self.tool.name, error)
            raise Denied(OTHER_DATABASE) from None
        except (StoreError, TimeoutError) as error:
            why = str(error) or "It did not answer in time."
            log.warning("Run %s: %s waits for the database. %s", run_id(), self.tool.name, why)
            return Finding(obstacles.ruling("database"))
        if found.blocker:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await recovery.start_if_abandoned(self.runtime, found.blocker, self.now())
        return found

    async def still_holds(self) -> bool:
        """Ask just before the write. Others trust that it is over by the row's deadline."""
        if not (self._taken and self.wanted):
            return False
        if self._loop.time() - self._deadline_set <= SLOW_GATE_SECONDS:
            return True
        try:
            return await self.runtime.store.reservations.extend(self.wanted, self._deadline())
        except StoreError:
            return False

    def _deadline(self) -> datetime:
        self._deadline_set = self._loop.time()
        return self.now() + timedelta(seconds=self.tool.timeout + 2 * SLOW_GATE_SECONDS)

    def _declaration_changed(self, named: NamedClaim) -> Ruling | None:
        """A deploy may have given the tool a key, a lock or a limit, or taken the last away."""
        wanted, write_id = self.wanted, named.claim.id
        had_key = bool(wanted and wanted.id != wanted.holder)
        if wanted and had_key and write_id and write_id != wanted.id:
            raise Denied("The write's key is no longer the one that was cleared. Ask again.")
        if wanted and self.tool.reserves and had_key == bool(write_id):
            return None
        now = Reservation(id=write_id, generation=1) if self.tool.reserves else None
        return obstacles.ruling("moved", reservation=now)

    async def _look(self, store: Reservations, named: NamedClaim) -> Finding:
        """No lock is needed before a review, so only the key can be in the way."""
        claim = replace(named.claim, lock=None)
        async with store.database.reading(SECONDS) as connection:
            standing = await store.standing(connection, claim, self.now())
            watchers = await write_watchers.of(connection, claim.id) if claim.id else []
        found = Finding(
            obstacles.of_the_key(standing.row, self._job.user),
            Reservation(id=claim.id, generation=next_generation(standing.row)),
            self._uses(named, standing),
            related_reviews([each for each in watchers if each.run_id != run_id()]),
        )
        if standing.row and standing.row.state == "made":
            found.made = standing.row
        if standing.row and standing.row.unsettled:
            async with store.locked(replace(claim, quotas=())) as connection:
                await self._wait_for(store, connection, found, standing.row, standing.row.id)
        return found

    async def _take(
        self, store: Reservations, named: NamedClaim, arguments: Json, fingerprint: str
    ) -> Finding:
        wanted, attempt, user = self.wanted, self._job.attempt, self._job.user
        assert wanted and wanted.id and attempt
        claim, keyed = replace(named.claim, id=wanted.id), named.key is not None
        async with store.locked(claim) as connection:
            standing = await store.standing(connection, claim, self.now())
            row, now = standing.row, Reservation(id=named.claim.id, generation=wanted.generation)
            if row and attempt.in_doubt and row.unsettled and row.reservation == wanted:
                self.holds, found = True, Finding(reservation=now)
                await store.try_again(connection, row, self._deadline())
            else:
                obstacle = obstacles.of_an_attempt(standing, wanted, user, keyed=keyed)
                found = Finding(obstacle, now, self._uses(named, standing))
                kind = obstacle.obstacle.kind if obstacle and obstacle.obstacle else None
                if kind == "made":
                    found.made = row
                elif kind == "key" and row:
                    await self._wait_for(store, connection, found, row, row.id)
                elif kind == "lock" and standing.locked_by and claim.lock:
                    await self._wait_for(store, connection, found, standing.locked_by, claim.lock)
                if obstacle or not self._within_limits(found.limits):
                    return found
                self.holds = True
                await store.take(connection, claim, self._row(named, arguments, fingerprint))
        self._taken = found
        return found

    async def _wait_for(
        self,
        store: Reservations,
        connection: AsyncConnection,
        found: Finding,
        blocker: WriteRow,
        subject: str,
    ) -> None:
        """Ask to be woken. A call does not wait for a key that only a person can settle."""
        found.blocker = blocker
        watchers = await write_watchers.of(connection, subject)
        if any(each.kind == "outcome" for each in watchers):
            found.obstacle = obstacles.ruling("doubt")
        else:
            waiting = Watcher(subject, run_id(), "", "wait", self.now())
            await write_watchers.add(store.database, connection, [waiting])

    def _uses(self, named: NamedClaim, standing: Standing) -> list[LimitUse]:
        each = zip(self.tool.limits, named.claim.quotas, standing.used, strict=True)
        return [
            LimitUse(
                of=limit.label,
                most=limit.most,
                every=limit.every,
                since=self.now() - timedelta(seconds=q.every) if q.every else None,
                used=used,
                asked=q.amount,
            )
            for limit, q, used in each
        ]

    def _within_limits(self, uses: list[LimitUse]) -> bool:
        """Or past only those that the approval was given in view of."""
        cleared = self._job.clearance
        seen = cleared.basis.limits if cleared and cleared.basis and cleared.approvals else None
        return not passes_more(uses, seen or [])

    def _row(self, named: NamedClaim, arguments: Json, fingerprint: str) -> WriteRow:
        job, wanted, info = self._job, self.wanted, activity.info()
        assert wanted and wanted.id and wanted.holder and job.attempt
        record = WriteRecord(
            agent=job.agent,
            user=job.user,
            key=named.key,
            lock=named.lock,
            idempotency_key=job.attempt.key,
            arguments=arguments,
            asked=None if job.call.arguments == arguments else job.call.arguments,
            fingerprint=fingerprint,
            untrusted=bool(job.untrusted) or self.tool.untrusted or None,
        )
        return WriteRow(
            id=wanted.id,
            generation=wanted.generation,
            state="started",
            holder=wanted.holder,
            attempt=self.token,
            lock=named.claim.lock,
            tenant=job.user.tenant,
            tool=self.tool.name,
            namespace=info.namespace,
            task_queue=info.task_queue,
            started_by=run_id(),
            started_at=self.now(),
            deadline=self._deadline(),
            record=record,
        )


def related_reviews(watchers: list[Watcher]) -> list[RelatedReview]:
    others = [each for each in watchers if each.kind == "action"]
    return [
        RelatedReview(run_id=w.run_id, id=w.review_id) for w in others[: limits.RELATED_REVIEWS]
    ]
