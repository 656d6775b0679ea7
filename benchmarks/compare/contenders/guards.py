"""What a user adds to any of the peers. It counts among the added lines of each."""

import os

from psycopg import AsyncConnection

from benchmarks.compare import shop


async def refund_once(order_id: str, amount: str) -> str:
    async with await AsyncConnection.connect(os.environ["DATABASE_URL"]) as db:
        await db.execute("select pg_advisory_xact_lock(hashtext(%s))", [order_id])
        if receipts := await shop.refunds(order_id):
            return receipts[0]
        if (await shop.get_order(order_id))["status"] != "delivered":
            return "The order can no longer be refunded."
        return await shop.refund(order_id, amount, key=order_id)


async def checked(order_id: str, answer: str) -> str:
    if "refunded" in answer and not await shop.refunds(order_id):
        return "No refund was made."
    return answer
