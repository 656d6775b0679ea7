"""Whether the console's pages stay as fast in a large store, and for a long run, as in small ones.

    python -m benchmarks.console [--runs 100000] [--steps 2000]

The stores are PostgreSQL, filled through the writer. Their runs started in the last two weeks, and one
in five waits for a review. The exit status is 1 if a page takes over three times as long as with
1,000 runs, or an update of the long run over one and a half times as long as one of 20 steps.
"""

import argparse
import asyncio
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

from stepwell import Agent, Budget, Model, User, tool
from stepwell.client import Client
from stepwell.schemas import events as ev
from stepwell.schemas.reviews import Rule
from stepwell.store import Store, event_log
from stepwell.store.audit import encoded
from stepwell.testing import LocalServer, call, serve
from tests.console.kit import AUDITOR, SUPPORT, Http, bearer, console
from tests.postgres import Postgres
from tests.store.stories import Story, sql

REPEATS = 21
GROUP = 200
SMALL, SHORT = 1000, 20
PERIOD = timedelta(days=13)
THINGS = ("kettle", "lamp", "chair", "水壶", "phone")
PAGES = {
    "search: an order": ("/search?q=A100500", AUDITOR),
    "search: a common word": ("/search?q=kettle", AUDITOR),
    "search: a reviewer and a word": ("/search?q=reviewer3+水壶", AUDITOR),
    "search: as a reviewer": ("/search?q=broken", SUPPORT),
    "inbox": ("/", SUPPORT),
    "inbox: a tool and an age": ("/?tool=refund&age=1d", SUPPORT),
    "overview": ("/overview", AUDITOR),
    "writes": ("/writes", AUDITOR),
}


def story(number: int, of: int, dice: random.Random) -> Story:
    at, order = datetime.now(UTC) - PERIOD * (1 - number / of), f"A{100_000 + number}"
    run = Story(f"run-{number}", f"agent{dice.randrange(5)}", f"user{dice.randrange(of)}", at)
    run.add(ev.Said(text=f"My {dice.choice(THINGS)} came broken: {order}"))
    arguments = {"order_id": order, "amount": f"{dice.randrange(500)}.90"}
    run.review(
        "v1", Rule(roles=[dice.choice(["support", "finance"])]), call="c9", arguments=arguments
    )
    if dice.random() < 0.2:
        return run
    reviewer = f"reviewer{dice.randrange(5)}"
    run.approve(reviewer).refund(reviewer).end()
    for event in run.events:
        if isinstance(event, ev.Acted):
            event.action.key, event.action.arguments = f"key{number}", arguments
    return run


async def fill(url: str, runs: int) -> None:
    dice = random.Random(0)
    async with Store(url) as store:
        await store.upgrade()
        db = store.database
        for start in range(0, runs, GROUP):
            group = [story(number, runs, dice) for number in range(start, min(start + GROUP, runs))]
            await event_log.append(
                db, {s.run_id: [encoded(db.codec, e) for e in s.events] for s in group}
            )
        async with db.reading(
            600
        ) as connection:  # As autovacuum would have, had the runs taken days.
            alone = await connection.execution_options(isolation_level="AUTOCOMMIT")
            await alone.exec_driver_sql("VACUUM ANALYZE")
        assert await sql(store, "SELECT count(*) FROM runs") == [(runs,)]


async def milliseconds(http: Http, path: str, who: tuple[str, ...]) -> float:
    headers, began = bearer(*who), time.perf_counter()
    response = await http.get(path, headers=headers)
    assert response.status_code == 200 and 'id="none"' not in response.text, path
    return (time.perf_counter() - began) * 1000


async def compare(name: str, *ways: Callable[[], Awaitable[float]]) -> float:
    """They take turns, so that whatever else the machine does falls on both."""
    times = [[await way() for way in ways] for _ in range(REPEATS)]
    small, large = map(statistics.median, zip(*times, strict=True))
    print(f"{name:32}{small:9.1f}{large:9.1f}{large / small:8.2f}", flush=True)
    return float(large / small)


async def lists(runs: int) -> bool:
    with Postgres() as server:
        urls = [server.new_database(), server.new_database()]
        await fill(urls[0], SMALL)
        await fill(urls[1], runs)
        async with (
            serve(Agent(name="a", instructions="Help."), model=[], temporal=False) as served,
            Client(served.temporal, database_url=urls[0]) as few,
            Client(served.temporal, database_url=urls[1]) as many,
            console(few) as small,
            console(many) as large,
        ):
            print(f"{'median ms':32}{SMALL:9,}{runs:9,}{'ratio':>8}")
            ratios = [
                await compare(
                    name, *(lambda h=h, p=page: milliseconds(h, *p) for h in (small, large))
                )
                for name, page in PAGES.items()
            ]
    return max(ratios) <= 3


async def live(steps: int) -> bool:
    """Each run is at a review. Before each request, a refused decision adds an event to it."""

    @tool(risk="read")
    def look(n: int) -> str:
        return f"Row {n}."

    @tool(risk="write_review")
    def finish() -> None: ...

    script = [
        each
        for n in (SHORT, steps)
        for each in (*(call("look", n=i) for i in range(n - 1)), call("finish"))
    ]
    budget = Budget(steps=steps + 1, tokens=10**9, seconds=3600)
    model = Model(context_tokens=8000)
    agent = Agent(
        name="a",
        instructions="Look.",
        tools=[look, finish],
        budget=budget,
        model=model,
        intake=False,
    )
    with LocalServer() as server:
        async with serve(agent, model=script, server=server) as client, console(client) as http:
            ways = []
            for _ in range(2):
                run = await client.start("a", "Go.", user=User(id="u1"))
                (review,) = (await run.wait()).pending_reviews

                async def update(run=run, review=review) -> float:  # type: ignore[no-untyped-def]
                    await run.approve(review.id, reviewer=User(id="u1"))
                    await asyncio.sleep(0.3)
                    return await milliseconds(http, f"/run?id={run.id}&poll=1", AUDITOR)

                ways.append(update)
            print(f"{'median ms, by steps':32}{SHORT:9,}{steps:9,}{'ratio':>8}")
            return await compare("an update of a live run", *ways) <= 1.5


async def main() -> int:
    parser = argparse.ArgumentParser(description="Time the console's pages. 0 leaves a part out.")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    passed = [
        not options.runs or await lists(options.runs),
        not options.steps or await live(options.steps),
    ]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
