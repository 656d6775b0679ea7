"""Walks parsed JSON, for masking and the checks."""

from collections.abc import Iterator
from typing import Any


def leaves(value: Any) -> Iterator[str]:
    """The texts and numbers in parsed JSON."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)
