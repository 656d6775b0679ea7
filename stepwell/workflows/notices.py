"""Sends notices to notifiers. Each is a small workflow of its own, so that no run waits for one."""

from collections import deque
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from stepwell.loop.ids import digest
from stepwell.loop.rules.statement import statement
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.notices import NOTICE_WORKFLOW, Notice, NotifyJob
from stepwell.schemas.payloads import pack
from stepwell.schemas.result import InterimReply
from stepwell.schemas.run import RunState
from stepwell.workflows.journal import Journal


@workflow.defn(name=NOTICE_WORKFLOW, sandboxed=False)
class NoticeDelivery:
    @workflow.run
    async def run(self, job: RawValue) -> None:
        await workflow.execute_activity(
            jobs.NOTIFY,
            job,
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=40),
            heartbeat_timeout=timedelta(seconds=10),
            schedule_to_close_timeout=timedelta(days=1),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=10)),
        )


class NoticeSender:
    """Starts a `NoticeDelivery` for each notifier, for each event that makes a notice."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._queue: deque[NotifyJob] = deque()
        journal.listeners.append(self._on_event)

    @property
    def idle(self) -> bool:
        return not self._queue

    def _on_event(self, event: ev.Event) -> None:
        run = self._journal.run
        agents = {run.spec.name: run.spec.notifiers}
        if run.previous_agents and isinstance(event, ev.Ended | ev.Replied):
            first = run.previous_agents[0]  # Its notifiers are those of whoever started the run.
            agents.setdefault(first.name, first.notifiers)
        self._queue += [
            NotifyJob(agent=agent, notice=notice, notifier=position)
            for notice in (_notices(run, event) if any(agents.values()) else ())
            for agent, count in agents.items()
            for position in range(count)
        ]

    async def send(self) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(self._queue))
            job = self._queue[0]
            earlier = "" if job.agent == job.notice.agent else "-first"
            with suppress(WorkflowAlreadyStartedError):  # It was sent before a reset.
                await workflow.start_child_workflow(
                    NOTICE_WORKFLOW,
                    pack(job),
                    id=f"stepwell-{job.notice.id}-{job.notifier}{earlier}",
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    static_summary=job.notice.type,
                )
            self._queue.popleft()


def _notices(run: RunState, event: ev.Event) -> list[Notice]:
    notice = _notice(run, event)
    if notice and notice.stop and notice.stop.reason == "handoff":
        update = {"type": "run.handed_off", "id": f"notice-{digest(notice.id, length=24)}"}
        return [notice.model_copy(update=update), notice]
    return [notice] if notice else []


def _notice(run: RunState, event: ev.Event) -> Notice | None:
    fields: dict[str, Any]
    if isinstance(event, ev.ReviewOpened):
        review = event.review
        fields = {"type": "review.opened", "review": review}
        about = [review.id]
    elif isinstance(event, ev.ReviewEscalated) and (found := run.review(event.review_id)):
        roles = list(dict.fromkeys([*found.escalated_to, *event.roles]))
        escalated = found.model_copy(update={"escalated_to": roles})
        fields = {"type": "review.escalated", "review": escalated}
        about = [found.id, *roles]
    elif isinstance(event, ev.ReviewClosed) and (found := run.review(event.review_id)):
        fields = {"type": "review.closed", "review": found.model_copy(), "by": event.by}
        fields["closure"] = event.closure
        about = [found.id, event.closure]
    elif isinstance(event, ev.Replied) and event.text:
        reply = InterimReply(text=event.text, messages=event.messages, at=event.at)
        fields, about = {"type": "run.replied", "reply": reply}, event.messages
    elif isinstance(event, ev.Ended):
        result = event.result
        fields = {"type": "run.ended", "status": result.status, "stop": result.stop}
        fields["statement"] = statement(run)
        about = [result.status]
    else:
        return None
    return Notice(
        id="notice-" + digest(run.origin, fields["type"], about, length=24),
        at=event.at,
        seq=event.seq,
        run_id=run.run_id,
        agent=run.spec.name,
        user_id=run.user.id,
        tenant=run.user.tenant,
        **fields,
    )
