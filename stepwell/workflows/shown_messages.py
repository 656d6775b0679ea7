"""Screens the user's unread messages for reviewers, and passes them down to a sub-agent."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from stepwell.loop.rules import shown_messages
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import clip
from stepwell.schemas.payloads import pack
from stepwell.schemas.reviews import ShownMessage
from stepwell.workflows import model_calls
from stepwell.workflows.executor import ActivityRunner
from stepwell.workflows.inbox import MessageInbox


async def show_unread(runner: ActivityRunner, inbox: MessageInbox) -> None:
    if not (wanted := shown_messages.unshown(runner.run)):
        return
    messages = []
    for message in [each for each in inbox.unread if each.id in wanted]:
        screened = await model_calls.screen(runner, message.text)
        text = clip(screened.text or message.text, limits.SHOWN_MESSAGE_CHARACTERS)
        messages.append(ShownMessage(id=message.id or "", held=bool(screened.hold) or None))
        if not screened.blocked:
            messages[-1].text, messages[-1].files = text, runner.run.files_received(message.id)
    await show(runner, [each for each in messages if each.id in runner.run.unread])


async def show(runner: ActivityRunner, messages: list[ShownMessage]) -> None:
    runner.record(shown_messages.show(runner.run, messages))
    await pass_down(runner, messages)


async def pass_down(runner: ActivityRunner, messages: list[ShownMessage]) -> None:
    for message in messages:
        if (child := runner.run.child) and message.text:
            with suppress(FailureError):  # It has ended, or has not started.
                handle = workflow.get_external_workflow_handle(child.run_id)
                await handle.signal(jobs.SHOW_SIGNAL, pack(message))
