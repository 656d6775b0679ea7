"""Notifiers, and the signed webhook."""

import asyncio
import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks

from stepwell import Review, Webhook
from tests.helpers import SUPPORT, Shop, agent, eventually, finish, recorded, review_of, start
from tests.reviews.kit import refund_once

SECRET = "whsec_" + base64.b64encode(b"a secret for tests, of some size").decode()


@pytest.fixture
def receiver():
    """Answers its first request with a 503."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204 if len(posts) > 1 else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posts
        server.shutdown()


@pytest.mark.parametrize("options", [{"cached_runs": 0}, {"history_events": 1}], ids=str)
async def test_a_notifier_hears_each_thing_once_across_evictions_and_executions(serve, options):
    heard = []
    shop = Shop(review=Review(roles=["support"], escalate_after=0.2, escalate_to=["manager"]))
    async with serve(shop.agent(notifiers=[heard.append]), model=refund_once, **options) as client:
        run = await start(client)
        await recorded(run, "review_escalated")
        review = await review_of(run)
        await run.approve(review.id, reviewer=SUPPORT)
        await run.result()
        await eventually(lambda: len({notice.type for notice in heard}) == 4)
    opened, escalated, closed, ended = sorted(heard, key=lambda notice: notice.seq)
    assert (opened.type, opened.review.id, opened.run_id) == ("review.opened", review.id, run.id)
    assert (escalated.type, escalated.review.escalated_to) == ("review.escalated", ["manager"])
    assert (closed.type, closed.closure, closed.by) == ("review.closed", "approved", ["r1"])
    assert (ended.type, ended.status) == ("run.ended", "completed")
    assert len({notice.id for notice in heard}) == 4


async def test_a_notifier_that_hangs_holds_up_neither_a_cancelled_run_nor_another_notifier(serve):
    heard = []

    async def hangs(notice):
        await asyncio.Event().wait()

    async with serve(Shop().agent(notifiers=[hangs, heard.append]), model=refund_once) as client:
        run = await start(client)
        await review_of(run)
        await run.cancel()
        assert (await run.result()).status == "cancelled"
        await eventually(lambda: len(heard) == 3)
    assert {notice.closure or notice.status for notice in heard} == {None, "abandoned", "cancelled"}


async def test_the_webhook_is_signed_and_sent_again_with_the_same_id(serve, receiver, monkeypatch):
    monkeypatch.setenv("STEPWELL_WEBHOOK_SECRET", SECRET)
    url, posts = receiver
    async with serve(agent(name="客服", notifiers=[Webhook(url)]), model=["Done."]) as client:
        _, trace = await finish(client, agent="客服")
        await eventually(lambda: len(posts) == 2)
    first, second = [standardwebhooks.Webhook(SECRET).verify(*post) for post in posts]
    assert first == second
    assert (first["type"], first["data"]["run_id"]) == ("run.ended", trace.run_id)
    assert [headers["webhook-id"] for _, headers in posts] == [first["data"]["id"]] * 2
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(posts[0][0] + b" ", posts[0][1])


async def test_a_webhook_without_a_secret_or_a_host_is_refused_at_the_start(serve, receiver):
    with pytest.raises(ValueError, match="names a host"):
        Webhook("https:///hook")
    with pytest.raises(ValueError, match="Set STEPWELL_WEBHOOK_SECRET"):
        async with serve(agent(notifiers=[Webhook(receiver[0])]), model=[]):
            pass
