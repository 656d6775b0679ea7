"""Applies the events that change the conversation: messages, replies, answers and compaction."""

from stepwell.loop import context
from stepwell.loop.reducer import recent_writes
from stepwell.loop.reducer.bounded import append_bounded, put_bounded
from stepwell.loop.state import short_form
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import clip
from stepwell.schemas.result import InterimReply, Spend
from stepwell.schemas.run import Draft, LastWrite, OpenCall, PreviousAgent, Progress, RunState


def on_said(run: RunState, event: ev.Said) -> None:
    run.heard = True
    run.progress = Progress()
    _no_longer_unread(run, event)


def _no_longer_unread(run: RunState, event: ev.Said | ev.MessageDropped) -> None:
    run.unread = [each for each in run.unread if each != event.message_id]
    run.shown = [each for each in run.shown or () if each.id != event.message_id] or None
    run.replied = [each for each in run.replied or () if each != event.message_id] or None
    others = (e for e in run.received or () if e.review_id or e.message_id != event.message_id)
    run.received = list(others) or None


def on_files_received(run: RunState, event: ev.FilesReceived) -> None:
    run.received = [*(run.received or ()), event]
    run.files_taken = (run.files_taken or 0) + len(event.files)


def on_carried_loaded(run: RunState, event: ev.CarriedLoaded) -> None:
    if context.carried_by(run.context):  # A reader may have put them there already.
        run.context = context.with_carried(run.context, event.entries)


def on_message_shown(run: RunState, event: ev.MessageShown) -> None:
    run.shown = [*(run.shown or ()), event.message]


def on_message_refused(run: RunState, event: ev.MessageDropped | ev.SignalRefused) -> None:
    if event.message_id:
        put_bounded(
            run.turned_away, event.message_id, clip(event.reason, 200), limits.REFUSED_MESSAGES
        )
    if isinstance(event, ev.MessageDropped):
        _no_longer_unread(run, event)
    else:
        run.last_refusal = clip(f"{event.signal}: {event.reason}", 300)


def on_message_queued(run: RunState, event: ev.MessageQueued) -> None:
    append_bounded(run.message_ids, event.message_id, limits.MESSAGE_IDS)
    run.unread.append(event.message_id)
    run.turned_away.pop(event.message_id, None)


def _spent(run: RunState, spend: Spend) -> None:
    run.usage.model_calls += 1
    run.usage.add(spend)


def on_decided(run: RunState, event: ev.Decided) -> None:
    _spent(run, event.spend)
    if not event.spend.estimated:
        expected = run.context_tokens + context.count_tokens(short_form(run.state))
        run.scale = round(min(max(event.spend.input_tokens / expected, 1), 4), 2)
    run.usage.steps += 1
    run.received = [each for each in run.received or () if not each.review_id] or None
    run.call_count += len(event.calls)
    run.calls = [OpenCall(call=call) for call in event.calls]
    if event.calls:
        run.progress.stale_steps += 1
        if run.spec.rules_version:
            recent_writes.on_reply(run)


def on_consulted(run: RunState, event: ev.Consulted) -> None:
    if event.spend:
        _spent(run, event.spend)


def on_drafted(run: RunState, event: ev.Drafted) -> None:
    answer = event.answer
    if answer is None:
        reply = next(e for e in reversed(run.context) if isinstance(e, ev.Decided))
        answer = reply.text or ""
    run.draft = Draft(answer=answer, output=event.output)
    if event.unchecked:
        run.draft.passed.append("checks")


def on_answer_checked(run: RunState, event: ev.AnswerChecked) -> None:
    if event.problems:
        run.draft = None
        run.progress.failed_answers += 1
        run.progress.wrap_up = False
    elif draft := run.draft:
        draft.passed.append(event.by)
        draft.answer = event.answer or draft.answer
        draft.output = draft.output if event.output is None else event.output
        draft.hold = event.hold or draft.hold


def _restart_context(
    run: RunState, event: ev.Compacted | ev.Inherited, kept: list[ev.Entry]
) -> None:
    recap = ev.Recap(
        seq=event.seq, at=event.at, step=event.step, state=run.state, conclusions=event.conclusions
    )
    if run.spec.prompt_version > 1:
        recap.kept = len(kept)
    recap.carried = event.carried if isinstance(event, ev.Inherited) else None
    run.context = [run.context[0], recap, *kept]
    run.context_tokens = sum(map(context.tokens_of, run.context))


def on_compacted(run: RunState, event: ev.Compacted) -> None:
    _restart_context(run, event, context.shortened(run.context, event.keep, event.clip))
    run.window = event.window or run.window


def on_inherited(run: RunState, event: ev.Inherited) -> None:
    run.state = event.state
    run.call_count = event.calls
    run.earlier_runs = list(event.runs)
    run.evidence, run.observed = list(event.evidence), list(event.observed)
    run.earlier_calls = event.calls
    if event.steps is not None:
        run.usage.steps, run.heard = event.steps, True
    run.heard |= bool(event.resumed)
    run.ledger.already_made, run.ledger.their_undos = event.made, event.undos
    run.ledger.group_writes = event.group_writes and list(event.group_writes)
    run.ledger.unsettled = list(event.unsettled)
    run.ledger.tools = list(event.written)
    run.ledger.unreported = event.unreported
    if event.last_write:
        run.ledger.last = LastWrite(call="earlier", fingerprints=event.last_write)
    _restart_context(run, event, event.entries)


def on_handed_off(run: RunState, event: ev.HandedOff) -> None:
    """The context stays, under the new agent's instructions and tools."""
    previous = PreviousAgent(name=run.spec.name, notifiers=run.spec.notifiers)
    run.previous_agents = [*(run.previous_agents or ()), previous]
    wordings = {tool.name: tool.statement for tool in run.spec.tools if tool.statement}
    run.ledger.wordings = (run.ledger.wordings or {}) | wordings or None
    # After a reset, the next agent may come to a write again, whose set must then be known as whole.
    if not (run.ledger.before_reset and event.spec.atomic == run.spec.atomic):
        run.ledger.group_writes = None
    run.spec, run.budget = event.spec, event.budget
    started = run.started.model_copy(update={"spec": event.spec, "budget": event.budget})
    run.context = [started, *run.context[1:]]
    run.context_tokens = sum(map(context.tokens_of, run.context))
    run.progress, run.scale, run.window = Progress(), 1, None


def on_replied(run: RunState, event: ev.Replied) -> None:
    run.replied = [*(run.replied or ()), *event.messages]
    if event.text:
        reply = InterimReply(text=event.text, messages=event.messages, at=event.at)
        run.replies = [*(run.replies or ()), reply][-limits.REPLIES :]
