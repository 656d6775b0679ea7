"""The move that replies to the user while the run waits."""

from stepwell.loop.rules import interim
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.workflows import answer_checks
from stepwell.workflows.ask_model import ask
from stepwell.workflows.executor import ActivityFailed, ActivityRunner

NO_WORDS = "It had no words for the user, or a call that cannot run now."
HELD = "A guardrail would have a person look at it first."


async def reply(runner: ActivityRunner) -> None:
    run = runner.run
    messages = interim.unanswered(run)
    replied = ev.Replied(messages=[message.id for message in messages])
    problems = list(filter(None, [interim.obstacle(run, messages)]))
    extra = interim.entries(run)
    try:
        for _ in range(0 if problems else run.spec.answer_attempts):
            said = await ask(runner, "interim", "Reply while waiting", extra=extra)
            if said is None:
                return
            if calls := interim.to_withdraw(run, said):
                runner.record(interim.withdraw(run, calls))
                return
            if not interim.is_wanted(run):  # The wait is over, so these words are out of date.
                return
            words = interim.words_of(said)
            replied.text, problems = await _checked(runner, words, extra)
            if not problems:
                break
            extra = [*extra, interim.sent_back(words, problems)]
    except ActivityFailed as error:
        problems = [error.message]
    replied.problems = [clip(problem, 1000) for problem in problems[:10]] or None
    runner.record(replied)


async def _checked(
    runner: ActivityRunner, words: str | None, extra: list[ev.Entry]
) -> tuple[str | None, list[str]]:
    """The words as they may be delivered, or else what is wrong with them."""
    if not words:
        return None, [NO_WORDS]
    checked = await answer_checks.check(runner, words, extra=extra)
    if checked is None:
        raise ActivityFailed("error", "The run is stopping.")
    screened = checked.screened
    runner.record(ev.GuardrailFired(firing=firing) for firing in screened.firings)
    problems = [
        *checked.problems,
        *filter(None, [screened.blocked, HELD if screened.hold else None]),
    ]
    return (None, problems) if problems else (screened.text or words, [])
