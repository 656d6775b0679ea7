"""The gateway's sender. It goes through the example's own handler, and knows only refs."""

import asyncio
from collections import Counter

from benchmarks.chaos.fulfilment.fates import Fate
from benchmarks.chaos.interruptions import patiently
from benchmarks.chaos.world import Dice
from stepwell.client import Client, Receipt
from stepwell.examples.fulfilment import on_webhook

EXPIRY_SECONDS = 5
EARLY_SECONDS = 3
"""How long the answer to a charge is held back for its webhook to land first."""


class Webhooks:
    def __init__(self, client: Client, dice: Dice, counts: Counter[str]) -> None:
        self._client, self._dice, self._counts = client, dice, counts
        self.sending: list[asyncio.Task[None]] = []
        self.conflicts_applied: list[str] = []

    async def announce(self, fate: Fate, ref: str, *, captured: bool) -> None:
        self._counts[f"webhook was {fate.webhook}"] += 1
        if fate.webhook != "missing":
            self.sending.append(task := asyncio.create_task(self._send(fate, ref, captured)))
            if fate.webhook == "early":
                await asyncio.wait([task], timeout=EARLY_SECONDS)

    async def _send(self, fate: Fate, ref: str, captured: bool) -> None:
        luck = self._dice.throw(f"webhook {fate.order}")
        delays = {"early": 0, "late": EXPIRY_SECONDS * (1 + luck)}
        await asyncio.sleep(delays.get(fate.webhook, 2 * luck))
        at_once = 2 if fate.webhook == "double" else 1
        await asyncio.gather(*(self._post(ref, captured) for _ in range(at_once)))
        if fate.webhook in ("double", "conflicting"):
            await asyncio.sleep(3 * self._dice.throw(f"again {fate.order}"))
            conflicts = fate.webhook == "conflicting"
            if (await self._post(ref, captured != conflicts)).applied and conflicts:
                self.conflicts_applied.append(fate.order)

    async def _post(self, ref: str, captured: bool) -> Receipt:
        event = {
            "ref": ref,
            "status": "captured" if captured else "declined",
            "reason": "Declined.",
        }
        return await patiently(lambda: on_webhook(self._client, event))
