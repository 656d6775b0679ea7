"""Linear-time versions of text operations whose obvious form takes quadratic time."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

Needle = TypeVar("Needle", bound=Sequence[str])

_PIECE = re.compile(r".{1,250}(?=[\x00-\x7f\u4e00-\u9fff]|\Z)|.{250}", re.DOTALL)
"""Ends, if it can, before a character that never combines with the one before it."""


def normalized(text: str) -> str:
    """NFKC, piece by piece, because Python may sort a run of accents in quadratic time."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize("NFKC", piece[0]) for piece in _PIECE.finditer(text))


def first_places(needles: Collection[Needle], haystack: Iterable[str]) -> dict[Needle, int]:
    """Where each needle that occurs first begins, from one pass (the Aho-Corasick algorithm).

    Needles and haystack are made of the same items: characters, or words. No needle is empty.
    """
    if not needles:
        return {}
    children: list[dict[str, int]] = [{}]  # A trie. Node 0 is its root.
    last_nodes = {}
    for needle in needles:
        node = 0
        for item in needle:
            node = children[node].setdefault(item, len(children))
            if node == len(children):
                children.append({})
        last_nodes[needle] = node
    suffix = [0] * len(children)  # For each node, the longest of its own endings in the trie.

    def step(node: int, item: str) -> int:
        while node and item not in children[node]:
            node = suffix[node]
        return children[node].get(item, 0)

    by_depth = list(children[0].values())
    for node in by_depth:
        for item, child in children[node].items():
            suffix[child] = step(suffix[node], item)
            by_depth.append(child)
    ends, node = {0: 0}, 0
    for end, item in enumerate(haystack, 1):
        ending = node = step(node, item)
        while ending not in ends:
            ends[ending], ending = end, suffix[ending]
    return {each: ends[last] - len(each) for each, last in last_nodes.items() if last in ends}


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """With these stretches struck out, and all else in its place."""
    pieces, done = [], 0
    for start, end in sorted(spans):
        if end > done:
            pieces += [text[done:start], "\0" * (end - max(start, done))]
            done = end
    return "".join([*pieces, text[done:]])
