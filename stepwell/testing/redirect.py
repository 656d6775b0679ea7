"""Points a `Model` at a scripted model's URL."""

from dataclasses import replace

from stepwell.agents.model import Model
from stepwell.models.endpoints import base_url_of, from_environment, price_for
from stepwell.models.prices import MILLION
from stepwell.models.protocol import TokenCounts

_FEW = 1000
"""Tokens, too few to reach a dearer tier."""


def model_at(model: Model, url: str) -> Model:
    """A copy of the model at this URL. It keeps its list price, so that a cost budget can be tested.

    It waits out an outage only if it was given `retry_for`, so that a test of a failure ends.
    """
    if not isinstance(model.provider, str | None):
        model = from_environment(model)
    prices = model.prices
    if model.name and prices is None and (price := price_for(model, base_url_of(model))):
        counts = {
            "input": TokenCounts(input=_FEW),
            "cached": TokenCounts(input=_FEW, cached=_FEW),
            "cache_write": TokenCounts(input=_FEW, cache_write=_FEW),
            "output": TokenCounts(output=_FEW),
        }
        prices = {kind: price(each) * MILLION / _FEW for kind, each in counts.items()}
    return replace(
        model,
        name=model.name or "scripted",
        provider=None,
        api="chat",
        base_url=url,
        api_key=None,
        api_key_env=None,
        prices=prices,
        retry_for=model.retry_for or 0,
    )
