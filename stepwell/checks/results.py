"""A result as data that the checks can walk."""

from typing import Any

from stepwell.schemas.base import loads
from stepwell.schemas.calls import Observation


def data_of(seen: Observation) -> Any:
    """Its text, if it is no JSON or is nested too deep."""
    try:
        return loads(seen.text)
    except ValueError:
        return seen.text
