"""Callbacks, resume and undo over HTTP, and what each person sees of long processes."""

import re

from stepwell import Budget, Review, ToolError, User, guardrail
from stepwell.testing import call
from tests.console.kit import AUDITOR, OWNER, SERVICE, acting, bearer, console, refusal
from tests.console.test_pages import opened, submit, visitors, words
from tests.helpers import CUSTOMER, agent, recorded, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, no_carrier, wait_of

LEAD = User(id="l1", roles=["auditor", "reviewer"])


async def test_a_tenants_service_resolves_only_that_tenants_calls(serve):
    paid = {"ref": "pay-1", "result": {"id": "p1"}}
    ours, theirs = (bearer(*SERVICE, org=name) for name in ("acme", "other"))
    async with (
        serve(Warehouse(pending=True).agent(), model=[CHARGE, "Done."]) as client,
        console(client, tenant_claim="org") as http,
    ):
        await wait_of(run := await start(client, user=User(id="u1", tenant="acme")), "callback")
        foreign = await http.write(theirs, "resolve", paid)
        unknown = await http.write(theirs, "resolve", paid | {"ref": "pay-9"})
        assert foreign.json() == unknown.json() and not foreign.json()["applied"]
        named = await http.write(theirs, "resolve", paid | {"tenant": "acme"})
        assert refusal(named) == (403, "forbidden")
        for bad in ({"ref": "pay-1"}, paid | {"error": "No."}):
            assert refusal(await http.write(ours, "resolve", bad)) == (422, "invalid")
        assert (await http.write(ours, "resolve", paid)).json()["run_id"] == run.id
        assert (await run.result()).answer == "Done."
        for own in ("stepwell:daily", f"stepwell-{'a' * 16}:x", "settle-1", "undo-1", "resume-1"):
            body = {"agent": "a", "input": "Go.", "run_id": own}
            assert refusal(await http.write(ours, "runs", body)) == (422, "invalid")


async def test_the_user_resumes_and_only_staff_and_services_undo(serve):
    gold = ("u1", "gold", "reviewer")
    async with (
        serve(Warehouse().agent(), model=[RESERVE, "Done."]) as client,
        console(client, tenant_claim="org") as http,
    ):
        await client.run(run := await http.start(gold, budget={"steps": 1})).result()
        assert refusal(await http.write(OWNER, "resume", None, run=run)) == (403, "forbidden")
        again = (await http.write(gold, "resume", {"budget": {"steps": 2}}, run=run)).json()
        assert (await client.run(again["run_id"]).result()).answer == "Done."
        for who in (gold, acting(*gold), AUDITOR):
            assert refusal(await http.write(who, "undo", None, run=run)) == (403, "forbidden")
        foreign = await http.write(bearer(*SERVICE, org="other"), "undo", None, run=run)
        assert refusal(foreign) == (404, "not_found")
        undo = (await http.write(SERVICE, "undo", {"writes": ["c1"]}, run=run)).json()["run_id"]
        assert "gateway asks" in (await review_of(client.run(undo))).reason
        assert refusal(await http.write(gold, "cancel", None, run=undo)) == (403, "forbidden")


async def test_a_customer_gets_no_ref_no_withheld_result_and_no_unchecked_words(serve):
    @guardrail(on="observation")
    def careful(text):
        return Review() if "SECRET" in text else None

    shop, pause = Warehouse(pending=True), call("wait", seconds=3600, reason="SECRET")
    billing = shop.agent(name="billing", wait=7200, handoffs=["human"], guardrails=[careful])
    script = [call("handoff_to_billing", reason="SECRET"), CHARGE, pause]
    script.append(call("handoff_to_human", reason="SECRET"))
    async with serve(agent(handoffs=[billing]), model=script) as client, console(client) as http:

        async def shown(who, *paths):
            found = [await http.read(who, path, run=run.id) for path in ("trace", "status", *paths)]
            page = await http.get("/run", params={"id": run.id}, headers=bearer(*who))
            return f"{found} {words(page)}"

        await wait_of(run := await start(client), "callback")
        assert "pay-1" not in await shown(OWNER)
        assert "Waiting for: callback charge (c2) · ref pay-1 · until" in await shown(AUDITOR)
        await client.resolve("pay-1", result={"id": "SECRET"})
        await run.reject((await review_of(run)).id, reviewer=LEAD)
        await wait_of(run, "timer")
        assert "SECRET" not in await shown(OWNER)
        await run.message("Hello?")
        await run.result()
        own, audited = await shown(OWNER, "result"), await shown(AUDITOR, "result")
        stream = await http.get(f"/api/events?run={run.id}&offset=9", headers=bearer(*OWNER))
    for secret in ("SECRET", "pay-1", "For the person who takes over"):
        assert secret in audited and secret not in own + stream.text
    assert "Handed over by a" in own and "'summary': None" in own


async def test_the_pages_tell_of_an_undo_that_is_left_to_a_person(serve):
    shop = Warehouse(fails=no_carrier(release=ToolError("Locked.")))
    first = agent(handoffs=[shop.atomic(name="shop", reply_while_waiting=True)])
    script = [call("handoff_to_shop"), [RESERVE, CHARGE, SHIP], "Sorry.", "<b>Soon.</b>"]
    async with serve(first, model=script) as client, visitors(client, LEAD) as (web,):
        review = await review_of(run := await start(client))
        page = await opened(web, review)
        assert "Has it been reversed by hand?" in words(page) and "Did this" not in words(page)
        assert "Changes a real system" in words(page)
        await run.message("Any news?")
        await recorded(run, "replied")
        page = await opened(web, await review_of(run))
        assert "was applied" in words(await submit(web, page, "outcome", happened="no"))
        await run.result()
        english, chinese = [await web.get(f"/run?id={run.id}&lang={x}") for x in ("en", "zh")]
    for shown in ("charge Undone", "were left standing reserve(", "during a wait <b>Soon.</b>"):
        assert shown in words(english)
    assert "<b>" not in english.text and "已撤销" in chinese.text


async def test_the_forms_resume_and_undo_a_schedules_firing(serve):
    async def post(web, page, action, **typed):
        address = re.search(rf'action="(/{action}\?[^"]*)"', page.text)[1]
        csrf = re.search(r'name="csrf" value="([^"]*)"', page.text)[1]
        return await web.post(address, data={"csrf": csrf} | typed)

    firing = "stepwell:daily-2030-01-01T09:00:00Z"
    async with (
        serve(Warehouse().agent(), model=[[RESERVE, CHARGE], "Done."]) as client,
        visitors(client, CUSTOMER, LEAD) as (user, lead),
    ):
        await (await start(client, run_id=firing, budget=Budget(steps=1))).result()
        own, staff = [await web.get("/run", params={"id": firing}) for web in (user, lead)]
        assert 'id="undo"' not in own.text and 'id="resume"' not in staff.text
        resumed = await post(user, own, "resume")
        assert (await client.run(resumed.url.params["id"]).result()).answer == "Done."
        assert "choose at least one" in words(await post(lead, staff, "undo"))
        asked = await post(lead, staff, "undo", write="c1")
        review = await review_of(client.run(asked.url.params["undo"]))
        assert "waits for its review" in words(asked)
        assert "l1 asks" in words(await opened(lead, review)) and review.tool == "release"
