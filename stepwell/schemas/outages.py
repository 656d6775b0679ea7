"""Waiting out a provider's outage."""

from stepwell.schemas.base import Wire


class Outage(Wire):
    """Makes a model's job one that keeps trying."""

    models: list[int]
    """The positions of the models whose failure may pass."""
