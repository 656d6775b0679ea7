"""Compares arguments as they were written with arguments as they were validated."""

from decimal import Decimal
from typing import Any


def same_values(written: Any, validated: Any) -> bool:
    """Defaults may have been filled in, and a number spelt another way."""
    if isinstance(written, dict) and isinstance(validated, dict):
        return all(same_values(item, validated.get(key)) for key, item in written.items())
    if isinstance(written, list) and isinstance(validated, list):
        return len(written) == len(validated) and all(map(same_values, written, validated))
    try:
        return bool(written == validated) or Decimal(str(written)) == Decimal(str(validated))
    except ArithmeticError:
        return False
