"""Case files and history files, damaged. `trace/test_files.py` has the forms that must load."""

import gzip
import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.client import cases
from stepwell.schemas.cases import Recording
from stepwell.schemas.trace import Trace
from stepwell.testing import evals
from stepwell.testing.expectations import unmet
from tests.histories.record import read
from tests.parsers.kit import damaged, tries, with_each_edge
from tests.released.test_version_1 import FOLDER, unzipped
from tests.trace.test_files import decoded, use

CASE = json.loads((FOLDER / "case.json").read_bytes())
TRACE = Trace.model_validate(json.loads(unzipped("sqlite.expected.json"))["traces"][0])
EXPECT = {
    "calls": [{"tool": "get_order", "arguments": {"order_id": "A1"}}, {"tool": "terms"}],
    "never_calls": ["refund"],
    "answer": {"contains": ["a"], "lacks": ["b"], "matches": "c", "output": {"total": 1}},
}


def load(data):
    """The case, once all that an eval does with it has been tried. None if it is refused."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "case.json")).write_bytes(data)
        try:
            case = cases.load(path)
        except ValueError as error:
            assert str(error).startswith(f"{path} is not a case: ")
            return None
        path.write_text(cases.dumped(case), encoding="utf-8")
        assert cases.load(path) == case
    assert Recording.model_validate_json(case.recording.to_bytes()) == case.recording
    json.dumps([evals._body(reply) for reply in case.replies], allow_nan=False)
    result = TRACE.result.model_copy(update={"output": {"total": 1}})
    "".join(unmet(case.expect, TRACE, result)).encode()
    return case


def test_each_edge_in_each_expectation_is_refused_or_can_be_checked():
    bare = json.dumps({name: CASE[name] for name in ("version", "name", "agent", "user", "input")})
    bodies = [b'%s, "expect": %s}' % (bare[:-1].encode(), each) for each in with_each_edge(EXPECT)]
    assert {load(body) is None for body in bodies} == {True, False}


@tries(40)
@given(damaged(CASE), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_damaged_case_is_refused_or_can_be_used_whatever_its_encoding(data, encoding):
    assert load(data.decode().encode(encoding)) == load(data)


@pytest.mark.parametrize(
    ("encoding", "loads"),
    [("utf-8-sig", True), ("utf-16", True), ("utf-16-be", False), ("utf-32", False)],
)
def test_a_case_is_utf_8_or_utf_16_with_a_byte_order_mark(encoding, loads):
    assert (load(json.dumps(CASE).encode(encoding)) is not None) == loads


@tries(30)
@given(st.binary())
def test_no_bytes_are_a_case_by_chance(data):
    assert load(data) is None


def payloads_in(value):
    if isinstance(value, dict):
        yield from [value["payloads"]] if "payloads" in value else payloads_in(list(value.values()))
    elif isinstance(value, list):
        for each in value:
            yield from payloads_in(each)


@pytest.mark.parametrize("name", ["continued-last", "fork", "outcome", "parent", "sales-1"])
def test_a_history_whose_own_events_are_damaged_gives_a_trace_or_a_value_error(name):
    """Most of a file is Temporal's envelope, so this aims at the payloads."""
    document = decoded(read(name), bare=True)
    lists = [each for each in payloads_in(document) if '"seq"' in json.dumps(each)]
    assert use(json.dumps(document).encode())

    @tries(10)
    @given(st.sampled_from(range(len(lists))), st.data())
    def check(number, data):
        sound = lists[number][:]
        lists[number][:] = json.loads(data.draw(damaged(sound)))
        try:
            use(json.dumps(document).encode())
        finally:
            lists[number][:] = sound

    check()


@pytest.mark.parametrize(
    ("sound", "unsound"),
    [(r'(?<="at": ")([^"]*)Z', r"\1"), (r'"rules": \[\{.*?\}\]', '"rules": []')],
    ids=["times with no zone", "a review with no rules"],
)
def test_what_parses_and_could_not_be_shown_is_refused(sound, unsound):
    text = json.dumps(decoded(read("waiting"), bare=True))
    assert use(text.encode())
    assert use(re.sub(sound, unsound, text).encode()) is None


ZIPPED = gzip.compress(json.dumps(read("bad-request")).encode(), mtime=0)


@tries(30)
@given(st.integers(0, len(ZIPPED) - 1), st.binary(max_size=2), st.booleans())
def test_a_damaged_archive_is_never_read_as_another_history(at, junk, cut):
    data = ZIPPED[:at] + junk + (b"" if cut else ZIPPED[at + len(junk) :])
    sound = use(ZIPPED)
    assert sound and use(data) in (None, sound)
