"""What the diagnosis and the token stream make of a run that undoes."""

from stepwell import ToolError
from stepwell.client import diagnose
from stepwell.client.token_stream import DisplayedText
from tests.helpers import SUPPORT, review_of, start
from tests.long.kit import RESERVE, Warehouse


async def test_the_draft_is_withdrawn_at_once_and_what_stands_is_a_finding(serve):
    shop = Warehouse(fails={"release": ToolError("Locked.")})
    async with serve(shop.atomic(), model=[RESERVE, "All is well."]) as client:
        review = await review_of(run := await start(client))
        events, shown = (await run.trace()).events, DisplayedText()
        await run.respond(review.id, reviewer=SUPPORT, happened=False)
        await run.result()
        assert diagnose(await run.trace()).findings[-1].rule == "not_undone"
    kinds = []
    for event in events:
        kinds += [token.kind for token in shown.on_event(event)]
        if event.type == "decided" and event.text:
            kinds += [token.kind for token in shown.streamed(event.text)]
    assert kinds == ["text", "withdrawn"]
