"""Masking of sensitive data: found by its form in text, or marked on a type."""

from stepwell.masking.fields import Sensitive, has_sensitive, hide_fields, sensitive_values
from stepwell.masking.findings import DEFAULT_KINDS, Kind
from stepwell.masking.masker import Masker

__all__ = [
    "DEFAULT_KINDS",
    "Kind",
    "Masker",
    "Sensitive",
    "has_sensitive",
    "hide_fields",
    "sensitive_values",
]
