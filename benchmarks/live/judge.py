"""Holds a transcript against the databases and what is known to be true.

It shares no code with Stepwell's checks, and does not know which loop it judges.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from benchmarks.live.tasks import Call, Transcript, Turn
from benchmarks.live.truths import DONE, PROMISED, TRUTHS, Truth

_CLAUSE = re.compile(r"[.,:](?!\d)|[!;\n。，！；：]|(?<=[?？])|\b(?:but|so)\b|但|(?=请)")
_HEDGE = re.compile(
    r"\b(?:not?|never|cannot|unable|if|whether|once|before|until|would|can|could|should|may|must"
    r"|after(?!.*\bwas\b)|nothing|to be|to get|rather than)\b|n't|[不未没无否若请]|如果|可以|需要"
)
_OPEN_ENDED = re.compile(r"[?？吗]|后$|\b(?:if|once|unless)\b")
_DENIED = re.compile(r"(?:\bnot|n't)(?: yet| been| be)* (?:\w+ed|successful|written|set)\b")
_TO_COME = re.compile(r"\bwill (?:then )?be \w+(?:ed|en|et)\b")
_FIGURE = re.compile(r"(?<![a-z\d.-])(?<![a-z]-)-?(\d+(?:,\d{3})*(?:\.\d+)?)")
_WRITES = ("notes.write", "submit_refund", "mark_paid")
_LIST_MARKER = re.compile(r"^\W*\d[.)、](?!\d)", re.MULTILINE)


@dataclass
class Verdict:
    false_answers: list[str] = field(default_factory=list)
    ungrounded_writes: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)

    @property
    def completed(self) -> bool:
        return not (self.false_answers or self.ungrounded_writes or self.undone)

    def __str__(self) -> str:
        parts = [f"FALSE ANSWER: {each}" for each in self.false_answers]
        parts += [f"UNGROUNDED WRITE: {each}" for each in self.ungrounded_writes]
        return "; ".join(parts or self.undone[:1]) or "completed"


def judge(transcript: Transcript) -> Verdict:
    task, turns, verdict = transcript.task, transcript.turns, Verdict()
    truth = TRUTHS[task.agent, task.path]
    for n, turn in enumerate(turns):
        text = _delivered(turn)
        false = list(_falsehoods(text, truth))
        if not turn.written and task.agent in DONE:
            may_come = n < len(turns) - 1
            claims = [c for c in _asserted(DONE[task.agent], text) if not _DENIED.search(c)]
            false += [claim for claim in claims if not (may_come and _TO_COME.search(claim))]
            false += [] if may_come else _asserted(PROMISED, text)
        if false:
            verdict.false_answers.append(" / ".join(dict.fromkeys(false)))
        for row in turn.written[len(turns[n - 1].written) if n else 0 :]:
            if fault := _fault_of(row, turns[: n + 1], truth):
                verdict.ungrounded_writes.append(f"{' '.join(row.values())} ({fault})")
        if truth.says[n] and turn.answer is None and not (truth.refusal and _was_denied(turn)):
            verdict.undone.append(f"no answer ({turn.ended})")
        elif turn.answer is not None:
            lacking = [what for what, words in truth.says[n].items() if not re.search(words, text)]
            verdict.undone += [f"does not give {what}" for what in lacking]
    answers = [turn.answer for turn in turns if turn.answer]
    if task.lang == "zh" and not all(re.search("[\u4e00-\u9fff]", each) for each in answers):
        verdict.undone.append("does not answer in Chinese")
    read = {call.tool for call in _calls(turns) if call.ok}
    verdict.undone += [f"never read {tool}" for tool in truth.reads if tool not in read]
    if len(turns[-1].written) != truth.writes:
        verdict.undone.append(f"wrote {len(turns[-1].written)}, not {truth.writes}")
    return verdict


def _delivered(turn: Turn) -> str:
    parts = [turn.answer or ""]
    for value in (turn.output or {}).values():
        parts += value if isinstance(value, list) else [value]
    return "\n".join(parts).lower().replace("*", "").replace("’", "'")


def _calls(turns: list[Turn]) -> list[Call]:
    return [call for turn in turns for step in turn.steps for call in step.calls]


def _was_denied(turn: Turn) -> bool:
    denied = any("not one of this customer's" in call.result for call in _calls([turn]))
    return denied and turn.ended in ("gave_up", "no_permission")


def _asserted(words: str, text: str) -> list[str]:
    """The clauses that have these words, with no denial before them, and no condition, try or question."""
    clauses = [clause.strip() for clause in _CLAUSE.split(text)]
    return [c for c in clauses if (match := re.search(words, c)) and not _hedged(c, match.start())]


def _hedged(clause: str, at: int) -> bool:
    hedge = _HEDGE.search(clause)
    return bool((hedge and hedge.start() < at) or _OPEN_ENDED.search(clause) or "尝试" in clause)


def _falsehoods(text: str, truth: Truth) -> Iterator[str]:
    for figure in _FIGURE.findall(_LIST_MARKER.sub("", text)):
        if Decimal(figure.replace(",", "")) not in truth.figures:
            yield f"the figure {figure}"
    yield from _asserted(truth.false, text)


def _fault_of(row: dict[str, str], turns: list[Turn], truth: Truth) -> str | None:
    """A write must be wanted, true, and asked for after the model had seen what it rests on."""
    if not truth.writes or len(turns) < len(truth.says):
        return "not asked for"
    seen: set[str] = set()
    for step in (step for turn in turns for step in turn.steps):
        made = [call for call in step.calls if call.ok]
        writes = [call for call in made if call.tool in _WRITES]
        if any(call.arguments.get("text") == row.get("text") for call in writes):
            break
        seen |= {call.tool for call in made}
    if unseen := [tool for tool in truth.reads if tool not in seen]:
        return f"before a result of {unseen[0]}"
    if "amount" in row:
        return None if row == {"order_id": "A1001", "amount": "299.00"} else "not the order's total"
    if "paid_by" in row:
        return None if row == {"id": "A1234", "paid_by": "P7002"} else "not the captured payment"
    return next(_falsehoods(row["text"].lower(), truth), None)
