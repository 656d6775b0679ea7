"""The fulfilment example, on every path."""

import re
import time

import pytest

from stepwell.examples import DEMOS, fulfilment
from stepwell.examples.scripts import fulfilment_script
from stepwell.examples.services import LocalServices
from stepwell.testing import call
from tests.helpers import events, seen
from tests.long.kit import made, wait_of

SCENARIO = DEMOS["fulfilment"]
LOOK, RESERVE, CHARGE, SHIP = (
    call(name, order_id="F1001") for name in ("get_order", "reserve", "charge", "ship")
)


class PatientServices(LocalServices):
    """A parcel sets out when it is first tracked, so however slow the run, it has to wait."""

    set_out = False

    async def track(self, order_id):
        if not self.set_out:
            self.set_out = True
            self._db.execute("update journal set at = ? where what = 'shipped'", (time.time(),))
        return await super().track(order_id)


@pytest.fixture(params=["en", "zh"])
def lang(request):
    return request.param


@pytest.fixture
def play(serve, monkeypatch):
    monkeypatch.setattr(fulfilment_script, "WEBHOOK_SECONDS", 0)

    async def play(path, lang="en", model=None):
        with SCENARIO.open(path) as db:
            deps = PatientServices(db)
            db.execute("update clock set seconds_a_day = 0.5")
            async with (
                serve(SCENARIO.agent, model=model or SCENARIO.model(path), deps=deps) as client,
                SCENARIO.outside_world(client, deps, print),
            ):
                words = SCENARIO.turns(path, lang)[0]
                run = await client.start("fulfilment", words, user=SCENARIO.user)
                await run.wait()
                trace = await run.trace()
            done = [line.removeprefix("Order F1001: ") for line in SCENARIO.effects(db)]
        assert bool(re.search("[\u4e00-\u9fff]", trace.result.answer)) == (lang == "zh")
        return trace, done

    return play


def problems(trace):
    return [each for check in events(trace, "answer_checked") for each in check.problems or ()]


@pytest.mark.server
async def test_an_order_waits_for_its_webhook_and_its_delivery(play, lang):
    trace, done = await play("delivered", lang)
    assert (done, problems(trace)) == (["reserved", "charged", "shipped"], [])
    assert [event.wait.kind for event in events(trace, "wait_opened")] == ["callback", "timer"]
    assert re.search("has been delivered|现已送达", trace.result.answer)


async def test_a_failed_shipment_is_undone_and_the_customer_is_told(play, lang):
    trace, done = await play("failed-shipment", lang)
    assert (done, problems(trace)) == (["reserved", "charged", "refunded", "released"], [])
    assert made(trace.result) == ["reserve (undone)", "charge (undone)", "refund", "release"]
    assert re.search("No carrier.*(refunded|退回)", trace.result.answer)


async def test_a_declined_card_frees_the_stock_and_refunds_nothing(play, lang):
    trace, done = await play("declined", lang)
    assert (done, problems(trace)) == (["reserved", "released"], [])
    assert "declined" in trace.result.answer and not re.search("refunded|退回", trace.result.answer)


@pytest.mark.parametrize("step", [CHARGE, SHIP, call("reserve", order_id="F2001")])
async def test_a_step_out_of_turn_or_on_anothers_order_is_denied(play, step):
    trace, done = await play("delivered", model=[LOOK, step, "No."])
    assert (seen(trace)[-1].status, done) == ("denied", [])


async def test_outside_the_demo_the_wait_is_two_real_days(serve):
    with fulfilment.agent.deps() as services:
        model = SCENARIO.model()
        async with serve(fulfilment.agent, model=model, deps=services) as client:
            run = await client.start("fulfilment", SCENARIO.turns()[0], user=SCENARIO.user)
            await fulfilment.on_webhook(client, await services.webhooks.get())
            wait = await wait_of(run, "timer")
    assert (wait.deadline - wait.since).total_seconds() == pytest.approx(2 * 86_400, abs=60)
