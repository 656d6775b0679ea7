"""Sound JSON, damaged by values at the edges of what Python, Pydantic and Temporal take."""

import copy
import json
import os
from functools import reduce

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

MORE = int(os.environ.get("FUZZ", "0"))
"""`FUZZ=50 pytest tests/parsers` tries fifty times as many examples, and new ones each time."""


def tries(count):
    return settings(
        max_examples=count * (MORE or 1),
        derandomize=not MORE,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth - 1), [])


EDGES = [
    *(None, True, False, 0, -1, 2**31, 2**63, 2**64, 10**400, 10**4299, -(10**4299)),
    *(0.5, -0.0, 1e308, 5e-324, float("nan"), float("inf")),
    *("", " ", "\x00", "\ud800", "\x1b[2J", "茶", "[/bold]", "x" * 300, "sNaN", "1e999999999"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2030-01-01T00:00:00"),
    *("a{99999999999999999999}", "(" * 600 + ")" * 600, "(?a)(?u)", "(?<=a+)"),
    *([], {}, [None], {"": None}, {"\ud800": "\x00"}, nested(62), nested(64), nested(250)),
]
JUNK = st.recursive(
    st.sampled_from(range(len(EDGES))).map(lambda n: copy.deepcopy(EDGES[n])) | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=2,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@st.composite
def damaged(draw, sound, *, most=2):
    """The bytes of `sound`, with some values replaced, removed, repeated or taken from elsewhere."""
    body = json.loads(json.dumps(sound))
    found = list(places(body))
    anywhere = st.integers(0, len(found) - 1).map(found.__getitem__)
    for _ in range(draw(st.integers(1, most))):
        (holder, key), (other, its_key) = draw(anywhere), draw(anywhere)
        if not (_has(holder, key) and _has(other, its_key)):
            continue
        match draw(st.sampled_from(["replace", "replace", "replace", "remove", "copy", "add"])):
            case "replace":
                holder[key] = draw(JUNK)
            case "remove":
                del holder[key]
            case "copy":
                holder[key] = copy.deepcopy(other[its_key])
            case _ if isinstance(holder, list):
                holder.append(copy.deepcopy(holder[key]))
            case _:
                holder[draw(st.text(max_size=2))] = draw(JUNK)
    return json.dumps(body).encode()


def _has(holder, key):
    return key in holder if isinstance(holder, dict) else key < len(holder)


def with_each_edge(sound):
    """The bytes of `sound`, once for each edge in each place. Chance would miss most of these."""
    body = json.loads(json.dumps(sound))
    for holder, key in list(places(body)):
        before = holder[key]
        for edge in EDGES:
            holder[key] = edge
            yield json.dumps(body).encode()
        holder[key] = before


def drawn(strategy, count):
    """Examples for a test that needs a server, and so cannot afford to shrink them."""
    found = []

    @tries(count)
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found
