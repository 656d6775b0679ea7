"""The workflow of one Agent Run. It asks `loop.moves` for the next move, and carries it out."""

import asyncio
from collections.abc import Sequence
from typing import assert_never

from temporalio import workflow
from temporalio.common import RawValue

from stepwell.loop import moves
from stepwell.loop.reducer.apply import status_of
from stepwell.loop.rules import held_writes, simulation, stop_conditions, store_sync
from stepwell.loop.rules.result import close_open_work, ended, final_result
from stepwell.schemas import jobs
from stepwell.schemas.payloads import pack, publish, unpack
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.result import Result, Status
from stepwell.workflows import (
    answer_checks,
    handoffs,
    interim,
    model_calls,
    reservations,
    shown_messages,
    simulated_calls,
    start,
    sub_agents,
    tool_calls,
)
from stepwell.workflows.attachments import AttachmentIntake
from stepwell.workflows.continue_as_new import ContinueAsNew
from stepwell.workflows.executor import ActivityRunner, cancel_requested
from stepwell.workflows.inbox import MessageInbox
from stepwell.workflows.journal import Journal
from stepwell.workflows.notices import NoticeSender
from stepwell.workflows.resets import ResetWatch
from stepwell.workflows.signals import SignalQueue
from stepwell.workflows.web_ui import WebUI

CLOSING_ROUNDS = 10


# The workflow, its signals and its updates are all dynamic, and so receive their arguments raw.
# With typed arguments, a body that does not fit is dropped in silence or fails every task.
@workflow.defn(dynamic=True, sandboxed=False)
class AgentRun:
    def __init__(self) -> None:
        self.journal = Journal()
        self.runner = ActivityRunner(self.journal)
        self.inbox = MessageInbox(self.journal)
        self.web_ui = WebUI(self.journal)
        self.attachments = AttachmentIntake(self.runner)
        self.signals = SignalQueue(self.runner, self.inbox, self.web_ui, self.attachments)
        self.resets = ResetWatch(self.runner)
        self.notices = NoticeSender(self.journal)
        self.parent_reporter = sub_agents.ParentReporter(self.journal)
        self.continuation = ContinueAsNew(self.runner, self.inbox, self.signals, self.is_idle)

    @workflow.run
    async def run(self, args: Sequence[RawValue]) -> RawValue:
        if (kind := workflow.info().workflow_type) != WORKFLOW:
            raise NotImplementedError(
                f"The workflow type {kind} is not registered on this worker. A run's is {WORKFLOW}."
            )
        running = asyncio.create_task(self.execute_run(args))
        while True:
            try:
                return publish(await asyncio.shield(running))
            except asyncio.CancelledError:  # The loop sees the request, and stops in good order.
                if running.cancelled() or not cancel_requested():
                    raise

    async def execute_run(self, args: Sequence[RawValue]) -> Result:
        self.resets.begin()
        if not await self.continuation.take_over(args):
            await start.begin(self.runner, self.attachments, args)
            self.continuation.begin()
            self.resets.unexamined |= self.continuation.was_reset
        self.resets.unexamined |= self.continuation.reset_unexamined
        # A fault in a helper must fail the workflow task, where it shows, and not pass unseen.
        tasks = [
            self.drive(),
            self.signals.serve(),
            self.notices.send(),
            self.parent_reporter.send(),
        ]
        done, _ = await workflow.wait(
            map(asyncio.create_task, tasks), return_when="FIRST_COMPLETED"
        )
        result = done[0].result()
        assert result is not None
        return result

    async def drive(self) -> Result:
        """The main loop. Signals, late commits and continue-as-new get their turn between moves."""
        runner, run = self.runner, self.journal.run
        while True:
            await self.signals.drained()
            self.signals.note_late_commits()
            if self.journal.must_stop() and not run.stopping:
                runner.record(stop_conditions.cancelled(workflow.cancellation_reason() or ""))
            if self.resets.due:
                await self.resets.look_back()
                continue
            if self.continuation.due():
                await self.continuation.hand_over(lambda: self.resets.unexamined)
                continue
            self.journal.tick()
            self.web_ui.refresh()
            if result := await self.make(moves.next_move(run)):
                return result

    async def make(self, move: moves.Move) -> Result | None:
        """Carry out one move. The last one gives the result."""
        runner = self.runner
        match move:
            case moves.RecordEvent(event):
                runner.record(event)
            case moves.ApplyRule(rule):
                runner.record(rule(runner.run))
            case moves.ReadMessage():
                await model_calls.read_message(runner, self.inbox.oldest())
            case moves.ShowMessages():
                await shown_messages.show_unread(runner, self.inbox)
            case moves.RunIntake():
                await model_calls.run_intake(runner)
            case moves.LoadCarried():
                await model_calls.load_carried(runner)
            case moves.Compact(cut):
                await model_calls.compact(runner, cut)
            case moves.CallModel():
                await model_calls.call_model(runner)
            case moves.RunReads(calls):
                await tool_calls.run_reads(runner, calls)
            case moves.GateCall(call):
                await tool_calls.gate(runner, call)
            case moves.HoldWrite(call, cause):
                runner.record(held_writes.hold(runner.run, call, cause))
            case moves.ReuseWrite(call):
                tool_calls.repeat(runner, call)
            case moves.AttemptWrite(call):
                await tool_calls.attempt_write(runner, call, self.continuation.was_reset)
            case moves.RunSubAgent(call):
                await sub_agents.delegate(runner, call, self.continuation.ever_reset())
            case moves.ReconcileWrite(call, write):
                await tool_calls.reconcile(runner, call, write)
            case moves.ExpectCallback(call):
                await self.signals.callbacks.expect(call)
            case moves.ApplyCallback(call):
                await self.signals.callbacks.apply(call)
            case moves.HandOff(call):
                await handoffs.hand_off(runner, call)
            case moves.ReplyWhileWaiting():
                await interim.reply(runner)
            case moves.SyncReservations():
                await reservations.sync(runner)
            case moves.SimulateCall(call):
                await simulated_calls.simulate(runner, call)
            case moves.SkipReviews():
                runner.record(simulation.reviews_skipped(runner.run))
            case moves.CheckAnswer():
                await answer_checks.check_answer(runner)
            case moves.Reflect():
                await model_calls.reflect(runner)
            case moves.Sleep():
                await self.sleep()
            case moves.Finish():
                return await self.finish()
            case _:
                assert_never(move)
        return None

    async def sleep(self) -> None:
        """Until a signal, a deadline or a cancellation may have changed the next move."""
        turn = self.signals.handled
        await self.runner.flush()
        await workflow.wait_condition(
            lambda: self.signals.handled != turn or self.journal.must_stop() or self.resets.due
        )

    async def finish(self) -> Result:
        run = self.journal.run
        self.runner.record(close_open_work(run))
        await self.resets.add_to_result()
        self.runner.record(ended(run))
        self.web_ui.refresh()
        for _ in range(CLOSING_ROUNDS):  # Signals may still arrive, and each is accounted for.
            await self.runner.drain()
            await self.runner.await_flushes()
            await workflow.wait_condition(self.is_idle)
            self.signals.note_late_commits()
            if not self.journal.backlog:
                break
        result = final_result(run)
        assert result is not None
        return self.inbox.with_unread_text(result)

    def is_idle(self) -> bool:
        helpers = self.signals.idle and self.notices.idle and self.parent_reporter.idle
        return helpers and workflow.all_handlers_finished()

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        self.signals.take(name, args, is_update=False)

    @workflow.update(dynamic=True)
    async def update(self, name: str, args: Sequence[RawValue]) -> RawValue:
        return publish(await self.signals.take(name, args, is_update=True).receipt())

    @workflow.query
    def status(self) -> RawValue:
        if not self.journal.begun:
            return publish(Status(status="running"))
        status = status_of(self.journal.run)
        if status.status == "waiting" and (
            not self.signals.idle or moves.reviews_may_change(self.journal.run)
        ):
            status.status = "running"
        return publish(status)

    @workflow.query(name=jobs.CONTEXT_QUERY)
    def context(self, query: RawValue) -> RawValue:
        return pack(self.journal.page(unpack(jobs.ContextQuery, query)))

    @workflow.query(name=jobs.SNAPSHOT_QUERY)
    def snapshot(self, offset: RawValue) -> RawValue:
        return pack(self.continuation.page(int(offset.payload.data)))

    @workflow.query(name=jobs.HOLDERS_QUERY)
    def holders(self) -> RawValue:
        if not self.journal.begun or self.continuation.unparking:
            raise RuntimeError("The run is still being loaded.")
        return pack(jobs.Holders(holders=store_sync.holders(self.journal.run)))

    @workflow.query(name=jobs.INLINE_FILES_QUERY)
    def inline_files(self, ticket: RawValue) -> RawValue:
        return pack(self.attachments.inline(int(ticket.payload.data)))
