"""A help desk's flow through the HTTP API, and who may send and fetch what."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect

from stepwell import Agent, Denied, File, Review, tool
from stepwell.activities import model as model_activity
from stepwell.schemas import limits
from stepwell.testing import call
from tests.console.kit import AUDITOR, OTHER, OWNER, REFUND, SUPPORT, bearer, console, refusal
from tests.console.test_browser import browser, look, signed_in  # noqa: F401
from tests.helpers import Shop, User, agent, eventually, review_of
from tests.models.hosted import ANTHROPIC, GATEWAY, GEMINI, OPENAI
from tests.situation.kit import PDF, PHOTO, encoded, history_bytes, inline
from tests.stand_ins import Call

ZONE = "Europe/Berlin" if datetime.now(UTC).hour < 12 else "America/Toronto"
"""One whose midnight is hours away, since the model is told of each new day."""
ANN = {"id": "17", "tenant": "acme", "timezone": ZONE}
DESK = bearer("desk", "service") | {"Stepwell-Act-For": json.dumps(ANN)}
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello, Ann."}]


def help_desk(model, refunds):
    def with_a_photo(ctx):
        if not any(file.is_image for file in ctx.files):
            raise Denied("Ask for a photo.")

    @tool(
        risk="write_review",
        review=Review(roles=["support"]),
        policy=with_a_photo,
        key=lambda order_id: order_id,
        offered=lambda ctx: ctx.context["channel"] == "web",
    )
    def refund(order_id: str, photo: File) -> str:
        """Refund an order."""
        refunds.append((order_id, photo.data))
        return "Refunded."

    return Agent(
        name="a",
        instructions=lambda ctx: (
            f"You work for {ctx.user.tenant}, on ticket {ctx.context['ticket']}."
        ),
        tools=[refund],
        model=model,
        intake=False,
    )


def replies(prompt):
    assert prompt.system.startswith("You work for acme, on ticket 42.")
    if not prompt.results:
        return Call("refund", {"order_id": "A1", "photo": PHOTO.id})
    return "It is on its way." if "Any news?" in "".join(prompt.user_texts) else "It is refunded."


@pytest.mark.server
@pytest.mark.parametrize("hosted", [OPENAI, ANTHROPIC, GEMINI, GATEWAY], ids=lambda each: each.name)
async def test_a_ticket_from_the_imported_chat_to_the_next_day(serve, browser, monkeypatch, hosted):  # noqa: F811
    refunds, reviewer = [], User(id="r1", roles=["support"], tenant="acme")
    with hosted.stand_in(replies, min_cached_tokens=1) as provider:
        async with (
            serve(help_desk(hosted.model(provider), refunds)) as client,
            console(client) as http,
        ):
            upload = await http.post(
                "/api/files",
                params={"name": "box.png"},
                content=PHOTO.data,
                headers=DESK | {"Content-Type": "image/png"},
            )
            attachments = [{"id": upload.json()["id"]}, inline(PDF)]
            context = {"ticket": 42, "channel": "web"}
            fields = {"context": context, "history": CHAT, "attachments": attachments}
            run = client.run(await http.start(DESK, input="It came broken.", **fields))
            review = await review_of(run)
            async with signed_in(browser, client, reviewer) as page:
                await page.goto(f"/review?run={run.id}&id={review.id}")
                await expect(page.get_by_alt_text("box.png")).to_have_js_property(
                    "naturalWidth", 320
                )
                await expect(page.locator("#context")).to_contain_text("42")
                await look(page, "photo")
                await page.get_by_role("button", name="Approve as shown").click()
                assert (await run.result()).answer == "It is refunded."
            real = model_activity.prompts.render
            monkeypatch.setattr(
                model_activity.prompts,
                "render",
                lambda *args, now, **more: real(*args, now=now + timedelta(days=1), **more),
            )
            later = await http.start(DESK, input="Any news?", after=run.id)
            result = await client.run(later).result()

            async def joined():
                turns = await http.get("/api/conversation", params={"id": later}, headers=DESK)
                return turns.json().get("id") == run.id

            await eventually(joined)  # It is read from the store, which follows the run.
            assert encoded(PDF).encode() not in await history_bytes(client, run)
    assert (result.answer, refunds, provider.refusals) == (
        "It is on its way.",
        [("A1", PHOTO.data)],
        [],
    )
    assert result.usage.cached_tokens or hosted is GATEWAY
    # Gemini's SDK writes base64 in its URL-safe form.
    body = json.dumps(provider.requests[-1].body).replace("-", "+").replace("_", "/")
    assert encoded(PHOTO) in body and encoded(PDF) in body and "Hello, Ann." in body
    assert len({each[:20] for each in body.split("It is now ")[1:]}) == 2 and ZONE in body


@pytest.mark.parametrize("field", [{"context": {}}, {"history": CHAT}])
async def test_only_a_service_may_set_context_or_history(serve, field):
    async with serve(agent(), model=[]) as client, console(client) as http:
        sent = await http.write(OWNER, "runs", {"agent": "a", "input": "Go."} | field)
    assert refusal(sent) == (403, "forbidden")


async def test_the_context_and_a_snapshot_are_for_staff(serve):
    shop = Shop(review=Review(roles=["support"], snapshot={"fraud score": 977}))
    async with serve(shop.agent(), model=[REFUND]) as client, console(client) as http:
        run = await client.start("a", "Go.", user=User(id="u1"), context={"tier": "lowest"})
        await review_of(run)
        for who, sees in ((OWNER, False), (SUPPORT, True), (AUDITOR, True)):
            for route in ("trace", "status"):
                text = json.dumps(await http.read(who, route, run=run.id))
                assert ("lowest" in text, "fraud score" in text) == (sees, sees)


async def test_a_file_is_served_only_to_those_who_see_its_run_and_never_as_a_page(serve):
    page = File(b"<script>alert(1)</script>", "text/html", name='a"\r\nb.html')
    async with serve(Shop().agent(), model=[REFUND, "Done."]) as client, console(client) as http:
        run = await http.start(attachments=[inline(page), inline(PHOTO)])
        await review_of(client.run(run))
        elsewhere = await http.start(OTHER)
        await client.run(elsewhere).result()

        async def fetch(who, file, run=run):
            return await http.get(
                "/api/file", params={"run": run, "id": file.id}, headers=bearer(*who)
            )

        for who in (OWNER, SUPPORT, AUDITOR):
            assert (await fetch(who, PHOTO)).content == PHOTO.data
        for refused in (fetch(OTHER, PHOTO), fetch(OTHER, PHOTO, elsewhere), fetch(OWNER, PDF)):
            assert refusal(await refused) == (404, "not_found")
        headers = (await fetch(OWNER, page)).headers
        listed = await http.get("/api/conversation", params={"id": run}, headers=bearer(*OTHER))
    assert headers["content-type"].startswith("text/plain") and listed.status_code == 404
    assert headers["content-disposition"].startswith("attachment;")
    assert headers["content-security-policy"].startswith("sandbox")
    assert headers["x-content-type-options"] == "nosniff"


async def test_files_come_with_a_message_and_an_answer_within_the_limits(serve, monkeypatch):
    large = File(PHOTO.data + bytes(5 * limits.MB), "image/png")
    script = [call("ask_user", question="A photo?"), "Done."]
    async with serve(agent(ask_user=True), model=script) as client, console(client) as http:
        run = client.run(await http.start())
        question, png = await review_of(run), bearer(*OWNER) | {"Content-Type": "image/png"}
        assert (await http.post("/api/files", content=b"GIF89a", headers=png)).status_code == 422
        too_large = await http.post("/api/files", content=bytes(limits.FILE_BYTES + 1), headers=png)
        assert refusal(too_large) == (413, "too_large")
        sent = await http.write(OWNER, "message", {"attachments": [inline(large)]}, run=run.id)
        assert sent.json()["applied"]
        answer = {"decision": "respond", "attachments": [inline(PDF)]}
        assert (await http.write(OWNER, "decide", answer, run=run.id, id=question.id)).json()[
            "applied"
        ]
        await run.result()
        assert {file.id for file in (await run.trace()).state.files} == {large.id, PDF.id}
        monkeypatch.setattr(limits, "UPLOADS_A_DAY", 2)
        assert (await http.post("/api/files", content=PHOTO.data, headers=png)).status_code == 429
