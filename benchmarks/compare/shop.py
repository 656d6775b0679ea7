"""The client that every agent uses for orders, the payment gateway and the reviewers' inbox."""

import os
from typing import Any

import aiohttp


class GatewayError(Exception):
    """The request may or may not have taken effect."""


class Unavailable(GatewayError):
    """A 503, which this gateway sends only for a request that it has not acted on."""


async def get_order(order_id: str) -> dict[str, str]:
    """Look up an order."""
    return dict(await _send("GET", f"/orders/{order_id}"))


async def refund(order_id: str, amount: str, *, key: str) -> str:
    return str(await _send("POST", f"/refunds/{order_id}", {"amount": amount, "key": key}))


async def refunds(order_id: str) -> list[str]:
    """The receipts of the order's refunds."""
    return list(await _send("GET", f"/refunds/{order_id}"))


async def request_review(ticket_id: str, review_id: str, about_outcome: bool = False) -> None:
    await _send("POST", f"/reviews/{ticket_id}", {"id": review_id, "about_outcome": about_outcome})


async def _send(method: str, path: str, body: object = None) -> Any:
    async with aiohttp.request(method, os.environ["COMPARE_SHOP"] + path, json=body) as response:
        if not response.ok:
            error = Unavailable if response.status == 503 else GatewayError
            raise error(f"{response.status} {response.reason}")
        return await response.json()
