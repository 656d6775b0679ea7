"""Do the checks and masks take linear time, even on the worst text?

    python -m benchmarks.worst_cases [--only grounding] [--slowest 2]

Each is tried on short repeats of every kind of character, and of fragments of its own patterns.
The texts that cost it most, and those whose cost grows fastest, are then timed at 100 KB and 1 MB.
The exit status is 1 if ten times the text takes over thirty times as long. Times are CPU times.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, product
from types import SimpleNamespace
from typing import Any, cast

from stepwell.activities import token_stream
from stepwell.agents.context import Context
from stepwell.analysis import provenance
from stepwell.checks import amounts, attesting, figures, write_claims
from stepwell.checks.target_sources import Search
from stepwell.checks.targets import targets_of
from stepwell.checks.write_record import WriteRecord
from stepwell.examples import refund, sales, weather
from stepwell.loop import note_marker
from stepwell.masking import Masker
from stepwell.masking.values import KnownValues
from stepwell.models.text_calls import find_call
from stepwell.models.thoughts import answer_in, find_thought
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import dumps
from stepwell.schemas.calls import Observation
from stepwell.schemas.trace import Trace

TRIALS, SMALL, LARGE = (2_000, 8_000), 100_000, 1_000_000
MOST_GROWTH = 30
NOISE_SECONDS = 0.002

COUNTER = "№"
"""In a fragment, it stands for a number that is new in each repeat."""
CHARACTERS = [
    *"aA10 \n\t.,-_:=#*>([{<\"'`\\/@%+?雨１٣ﷺ", "\u0315\u0316", "\r\n", "a ", "1 ", "№ ", "a№ ",
]  # fmt: skip
ENDINGS = ["", "0[", "x1"]
"""A pattern does the most work when it fails at the very end."""

FIGURES = [
    "100,", "№,", "1.", "1-", "a1-", "a№-", "a-№ ", "1_", "1-a", "№% ", "0.№ ", "\n- ", "\n1. ",
    "usd1", "1t11:", "\\n",
]  # fmt: skip
MONEY = [
    "$№ ", "$", "№ € ", "№.50 ", "1 000 ", "1'", "№万", "1万", "九", "九元", "№元5角", "one ", "euros ",
    "one dollar ", "one two three four five six ten dollars ", "a№b euros ", "№ cents ", "USD ", "№ mil ",
]  # fmt: skip
WRITTEN = [
    *FIGURES, *MONEY, "May ", "May 1 ", "1 May ", "1-2 May ", "1/", "1/2 ", "2026-01-02 ", "1月", "1月2日",
    "1:", "1:11 ", "1 pm ", "A1 ", "AB № ", "step 1 ", "(1) ", "24/7 ", "№ days ", "about № ",
    "ending in № ", "$№ 2 5% ",
]  # fmt: skip
ROWS = [
    '{"price":№,"qty":2},', '{"a":№,"b":1,"c":2,"d":3,"e":4},', '{"name":"a№","price":№},', "№,",
    '[{"id":"a№","price":1},{"id":"b№","price":№}],', '{"k№":1},', '"2026-01-02T03:04:05Z",',
    "[" * 25 + "№" + "]" * 25 + ",", '{"a":' * 25 + "№" + "}" * 25 + ",",
]  # fmt: skip
CLAIMS = [
    "submitted ", "not submitted ", "not submitted, ", "refund submitted a№. ", "(submitted)",
    "no no no no submitted ", "if only only only only submitted ", "be a, a and submitted ",
    "not " + "only " * 20 + "submitted ", "no " * 40 + "submitted ", "i did submit ", "](", "<a",
    " -", "No. 1", "写", "未写", "刚" * 40 + "写", "已为为为写", "刚刚并写", "I will write ", "我会写",
    "refunded $№ ", "could not refund ", "submitted declined ", "refund failed ", "a refunds are ",
    "返金し", "nothing it you ", "1 fee ",
]  # fmt: skip
TARGETS = [
    "a.", "a@", "a@a.", "a№@a.io ", "http://", "www.a", "//a", "a.com/", "1 ", "1-", "1234567№ ",
    "DE89 ", "a1", "13:",
]  # fmt: skip
SECRETS = [
    "password=", "password: ", 'password="', 'password=\\"', "password='", "密码是", "key=",
    "api_key=a", "secret is ", "sk-", "sk-a ", "ya29.", "eyJaaaaaaaa.", "bearer ", "://a:",
    "authorization: basic ", "-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\n ",
    "4111 ", "4111111111111111 ", "id № ", "123-45-6789,", "+1 2 3 4 5 6 7 8 9 1 2 3 4 5 6 ",
    "+1415555№ ", "a@", "a@a.", "a№@a.aa ", "\\u0041", "\\n", "\\\\",
]  # fmt: skip
PROSE = [
    "no ", "n't ", "不", "1% ", "price ", "prices a by 1", "涨价1", "note ", "n-",
    "note from the runtime ", "from time n",
]  # fmt: skip
MARKUP = [
    '"name": ', '"name": "a', '{"', '{"name":"a"}', "{'a':", "[a(", "[a(),", 'a("', "a() ", "```\n",
    "```json\n", "`a", "<tool_call>", "<tool_call> a", "[TOOL_CALLS]", "<function=", "to=a",
    "\nAction: a", "<think>", "</think>", "a</think> a", "<think></think>", "<answer>", "<|end|>",
]  # fmt: skip


@dataclass(frozen=True)
class Case:
    fragment: str
    ending: str

    def text(self, size: int) -> str:
        """Of about `size` bytes. Its sentences differ, since a repeated one is checked once."""
        fragment = self.fragment
        if fragment in CLAIMS:
            fragment = f"{fragment * (900 // len(fragment))}{COUNTER}\n"
        pieces, numbers = [], count(100)
        while size > 0:
            pieces.append(fragment.replace(COUNTER, str(next(numbers))))
            size -= len(pieces[-1].encode())
        return "".join(pieces) + self.ending

    def __str__(self) -> str:
        return f"{self.fragment[:24]!r} * n + {self.ending!r}"


@dataclass(frozen=True)
class Subject:
    name: str
    run: Callable[[str], object]
    fragments: list[str]

    def seconds(self, case: Case, size: int) -> float:
        text = case.text(size)
        began = time.process_time()
        self.run(text)
        return time.process_time() - began


def observed(tool: str, text: str, **fields: Any) -> Observation:
    return Observation(**{"id": "c1", "tool": tool, "status": "ok", "text": text} | fields)


def check_claims(text: str) -> object:
    phrases = [*refund.submit_refund.claims, *weather.write_note.claims]
    seen = [
        observed("refund", "", status="error", arguments={"order": text}),
        observed("refund", text, arguments={"amount": "1.50"}),
        observed("get_order", text, attests=["refund"]),
    ]
    record = WriteRecord.of("refund", [ev.Observed(observation=each) for each in seen])
    finders = write_claims.found, write_claims.asserted_either_way, write_claims.denied
    record.attested += attesting.writes_in(seen[-1], "refund", [], record.made)
    judges = (
        record.bears_out,
        record.has_amount,
        record.attests,
        partial(record.contradicts, alone=True),
    )
    return [judge(claim) for find in finders for claim in find(text, phrases) for judge in judges]


def check_attesting(text: str) -> object:
    results = text, dumps({word: [word] for word in text.split()})
    return [attesting.shows(observed("refunds", each), "refund", []) for each in results]


def check_targets(text: str) -> object:
    """The longest value, and as many others as a call may have, against every kind of source."""
    found = [each.value for each in targets_of({"body": text}, [], text)]
    search = Search({*found[: limits.TARGETS], text[:20], text[: len(text) // 2] + "!"})
    read = observed("read", dumps(text.split()), arguments={"query": text[:2000]})
    search.in_events([ev.Said(text=text.replace("2", "3")), ev.Observed(observation=read)], [])
    return search.found


def check_examples(text: str) -> object:
    class Forecast:
        observations = (observed(weather.lookup.name, '{"rain_percent": 10}', arguments={}),)

    output = sales.Analysis(conclusion=text, evidence=[""], recommendations=[""])
    ctx = cast(Context[Any], Forecast)
    return weather.fits_the_forecast(ctx, text), sales.keeps_figures_apart(text, output)


def find_invented(text: str) -> object:
    said, later = ev.Said(text=text.replace("1", "2"), seq=1), ev.Said(text="", seq=2)
    return provenance.invented(cast(Trace, SimpleNamespace(events=[said])), text, later)


def hide_values(text: str) -> object:
    values = [text[at : at + 20] for at in range(0, len(text), 100)]
    known = KnownValues([*values, text[: len(text) // 2] + "!"])
    return [known.hide(each, 1000) for each in [text, *(f"{value}." for value in values)]]


def subjects() -> Iterator[Subject]:
    masker = Masker(["api_key", "card", "national_id", "phone", "email"])

    def in_archive(text: str) -> object:
        item = text[: len(text) // 2]
        return figures.ungrounded(item, figures.mentions(text, item))

    def in_records(text: str) -> object:
        rows = text[: text.rfind(",") + 1]
        return figures.ungrounded("a100 cost $0.77 on May 9, in 77 days.", [f"[{rows}0]"])

    yield Subject("grounding", lambda t: figures.ungrounded(t, [t.replace("2", "3")]), WRITTEN)
    yield Subject("grounding, JSON", in_records, ROWS)
    yield Subject("amounts", lambda t: (amounts.money_in(t), amounts.values_of(t)), MONEY)
    yield Subject("grounding, stored", in_archive, FIGURES)
    yield Subject("claims", check_claims, CLAIMS)
    yield Subject("attesting", check_attesting, ["refund", "refunded ", "Ab", "refund_№ "])
    yield Subject("targets", check_targets, TARGETS)
    yield Subject("runtime's mark", note_marker.quoted, PROSE)
    yield Subject("call as text", lambda t: find_call(t, ["get_order"]), MARKUP)
    yield Subject("thought as text", lambda t: find_thought(answer_in(t)), MARKUP)
    yield Subject("examples", check_examples, PROSE)
    yield Subject("provenance", find_invented, FIGURES)
    yield Subject("mask text", masker.text, SECRETS)
    yield Subject("mask data", lambda t: masker.data(dict.fromkeys(t.split(), "text")), SECRETS)
    yield Subject("mask stream", lambda t: token_stream.settled(masker, t), SECRETS)
    yield Subject("mask values", hide_values, FIGURES)


def suspects(subject: Subject, most: int) -> list[Case]:
    """The cases that cost most in a short trial, and those that most exceed linear growth."""
    cases = [Case(*pair) for pair in product([*CHARACTERS, *subject.fragments], ENDINGS)]
    times = {case: [subject.seconds(case, size) for size in TRIALS] for case in cases}
    factor = TRIALS[1] / TRIALS[0]
    by_cost = sorted(cases, key=lambda case: -times[case][1])
    by_excess = sorted(cases, key=lambda case: 1.5 * factor * times[case][0] - times[case][1])
    return list(dict.fromkeys([*by_cost[:most], *by_excess[:most]]))


def is_linear(subject: Subject, case: Case) -> bool:
    """Prints the case's times. One that is already too slow at 100 KB is not run at 1 MB."""
    times = [subject.seconds(case, SMALL // 10)]
    linear = True
    for size in (SMALL, LARGE):
        if linear:
            times.append(subject.seconds(case, size))
            linear = times[-1] <= MOST_GROWTH * max(times[-2], NOISE_SECONDS)
    shown = "".join(f"{seconds:9.3f}" for seconds in times[1:])
    print(f"{subject.name:18}{shown:18}  {case}{'' if linear else '  NOT LINEAR'}", flush=True)
    return linear


def main() -> int:
    parser = argparse.ArgumentParser(description="Time each check and mask on its worst texts.")
    parser.add_argument("--only", default="", help="the checks whose name begins with this")
    parser.add_argument("--slowest", type=int, default=1, help="cases of each kind to time in full")
    options = parser.parse_args()
    chosen = [subject for subject in subjects() if subject.name.startswith(options.only)]
    if not chosen:
        parser.error(f"No check's name begins with {options.only!r}.")
    print(f"{'CPU seconds':18}{'100 KB':>9}{'1 MB':>9}")
    verdicts = [
        is_linear(subject, case)
        for subject in chosen
        for case in suspects(subject, options.slowest)
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
