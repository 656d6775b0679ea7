"""Writes a run's statement: what was done, what was not, and what is still open.

It is for the end user, so it has no reason that a tool, a reviewer or the model gave. Of the
arguments it shows only numbers and short identifiers, since the model could put a sentence in others.
"""

import re
from collections.abc import Iterator
from decimal import Decimal

from stepwell.loop.rules.describe import HasArguments
from stepwell.loop.rules.same_values import same_values
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Action
from stepwell.schemas.run import RunState
from stepwell.schemas.statement import Language, UnmadeWrite, Wording

MOST_LINES = 10
MOST_ARGUMENTS = 4

_WORDS: dict[str, tuple[str, str]] = {
    "done": ("Done: {}.", "已完成：{}。"),
    "made_earlier": ("Already done earlier: {}.", "此前已完成：{}。"),
    "undone": ("Done, and then undone: {}.", "已执行，随后已撤销：{}。"),
    "unverified": ("Sent, but not confirmed: {}.", "已提交，但结果未获确认：{}。"),
    "in_doubt": ("Not yet known whether it was done: {}.", "尚不确定是否已完成：{}。"),
    "rejected": ("Not done, as it was not approved: {}.", "未执行（未获批准）：{}。"),
    "denied": ("Not done, as it is not allowed: {}.", "未执行（不被允许）：{}。"),
    "failed": ("Not done, as it failed: {}.", "未完成（执行失败）：{}。"),
    "not_run": ("Not done: {}.", "未执行：{}。"),
    "more": ("And {} more.", "另有 {} 项。"),
    "nothing": ("Nothing was changed.", "未做任何更改。"),
    "nothing_new": ("Nothing more was changed.", "没有新的更改。"),
    "simulated": ("This was a simulation. Nothing was changed.", "这是一次模拟，未做任何更改。"),
    "unfinished": ("Your request could not be finished.", "您的请求未能处理完毕。"),
    "cancelled": ("The request was cancelled.", "该请求已取消。"),
    "handoff": ("Your request has been passed to a person.", "您的请求已转交人工处理。"),
    "unread": ("Your latest message has not been read.", "您最新的消息尚未被读取。"),
}
_SHOWN = re.compile(r"[A-Za-z0-9#+-][A-Za-z0-9#@.,:_+-]{0,63}|[\u4e00-\u9fff]{1,3}")
_WORD = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]{2,}(?![A-Za-z0-9])")
_HAN, _KANA_OR_HANGUL = re.compile("[\u4e00-\u9fff]"), re.compile("[\u3040-\u30ff\uac00-\ud7af]")


def language_of(text: str) -> Language:
    """Chinese if it has more Chinese characters than Latin words, and no kana or hangul."""
    text = text[:2000]
    chinese = len(_HAN.findall(text)) > len(re.findall("[A-Za-z]{2,}", text))
    return "zh" if chinese and not _KANA_OR_HANGUL.search(text) else "en"


def wordings_of(run: RunState) -> dict[str, Wording]:
    own = {tool.name: tool.statement for tool in run.spec.tools if tool.statement}
    return (run.ledger.wordings or {}) | own


def statement(run: RunState) -> str:
    language, wordings = _language(run), wordings_of(run)

    def line(kind: str, detail: object = "") -> str:
        return _WORDS[kind][language == "zh"].format(detail)

    if run.simulation:
        return line("simulated")
    writes = list(_writes(run))
    lines = [line(kind, _named(write, wordings, language)) for kind, write in writes[:MOST_LINES]]
    if more := len(writes[MOST_LINES:]) + run.ledger.omitted:
        lines.append(line("more", more))
    if not writes and not more:
        lines.append(line("nothing_new" if run.earlier_runs and run.ledger.tools else "nothing"))
    if run.stopping and (reason := run.stopping.stop.reason) != "answered":
        lines.append(line(reason if reason in ("cancelled", "handoff") else "unfinished"))
    unread = set(run.unread).difference(*(reply.messages for reply in run.replies or ()))
    return "\n".join([*lines, line("unread")] if unread else lines)


def _language(run: RunState) -> Language:
    """A bare "ok" or an order's number says nothing of the language, so all the words count."""
    said = [entry.text[:500] for entry in run.context if isinstance(entry, ev.Said)][-4:]
    if not said and run.state.goal:
        said = [run.state.goal.text]
    first = run.started.language if run.context else None
    return language_of(" ".join(said)) if said else first or "en"


def _writes(run: RunState) -> Iterator[tuple[str, HasArguments]]:
    """What is open comes first, so that it is never among the lines left out."""
    ledger = run.ledger
    yield from (("in_doubt", write) for write in ledger.unsettled)
    unmade = [write for write in ledger.unmade or () if not _made_after_all(run, write)]
    yield from ((write.why, write) for write in unmade if write.why == "in_doubt")
    keys = {action.key for action in ledger.actions}
    for action in ledger.actions:
        if action.undoes not in keys or action.unverified:
            yield _kind(action), action
    yield from ((write.why, write) for write in unmade if write.why != "in_doubt")


def _kind(action: Action) -> str:
    return "undone" if action.undone else "unverified" if action.unverified else "done"


def _made_after_all(run: RunState, write: UnmadeWrite) -> bool:
    same_tool = [w for w in (*run.ledger.actions, *run.ledger.unsettled) if w.tool == write.tool]
    if write.why == "not_run":  # The model asked again, perhaps with better arguments.
        order = (len(write.call), write.call)
        return any((len(each.call), each.call) > order or _same(write, each) for each in same_tool)
    return write.why != "made_earlier" and any(_same(write, each) for each in same_tool)


def _same(asked: UnmadeWrite, made: HasArguments) -> bool:
    return same_values(asked.arguments, made.arguments)


def _named(write: HasArguments, wordings: dict[str, Wording], language: Language) -> str:
    shown = {name: text for name, value in write.arguments.items() if (text := _shown(value))}
    if wording := wordings.get(write.tool):
        template = wording.get(language) or next(iter(wording.values()))
        names = re.findall(r"\{([^{}]+)\}", template)
        return template.format_map(dict.fromkeys(names, "…") | shown).rstrip(".。")
    named = [f"{_words(name)} {text}" for name, text in shown.items() if _is_a_name(name)]
    details = ", ".join(named[:MOST_ARGUMENTS])
    return _words(write.tool) + (f" ({details})" if details else "")


def _is_a_name(name: str) -> bool:
    return len(name) <= 30 and name.isidentifier()


def _shown(value: object) -> str | None:
    if isinstance(value, list):
        items = [_shown(each) for each in value[:3] if not isinstance(each, list)]
        return " ".join([*filter(None, items), *"…" * (len(value) > 3)]) if any(items) else None
    text = str(value) if type(value) in (str, int, float) else ""
    if isinstance(value, float):
        text = f"{Decimal(text):f}"
    if not _SHOWN.fullmatch(text):
        return None
    is_words = len(_WORD.findall(text)) > (5 if "@" in text else 2)
    is_a_link = "@" not in text and re.search(r"\w\.[A-Za-z]{2}", text)
    return None if is_words or is_a_link or re.search("[已了未]|成功|完成", text) else text


def _words(name: str) -> str:
    return re.sub(r"[_.]+", " ", name).strip()
