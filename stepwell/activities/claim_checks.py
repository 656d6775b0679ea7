"""Holds what an answer says of writes against the record: by phrases, or as a model has read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from stepwell.activities.runtime import Runtime
from stepwell.agents import internal
from stepwell.agents.agent import Agent
from stepwell.agents.tools import Tool
from stepwell.checks import amounts, attesting, write_claims
from stepwell.checks.linear_text import normalized
from stepwell.checks.write_record import WriteClaim, WriteRecord
from stepwell.loop.context import observations
from stepwell.schemas import jobs
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Action
from stepwell.schemas.claims import ClaimableTool, ReadClaim
from stepwell.schemas.events import Entry, Observed
from stepwell.schemas.statement import UnmadeWrite

Tools = dict[str, Tool[..., Any]]
Finding = tuple[str, str]
"""The answer's words, and what is wrong with them."""

DESCRIPTION_CHARACTERS = 300


def tools_of(agent: Agent) -> Tools:
    """An agent may no more claim a sub-agent's write than its own."""
    below = map(tools_of, filter(None, map(internal.sub_agent_of, agent.tools.values())))
    undos = {undo.name: undo for undo in internal.undos_of(agent).values()}
    return {name: tool for tools in [*below, undos, agent.tools] for name, tool in tools.items()}


def claimable(runtime: Runtime, job: jobs.CheckJob) -> Tools:
    """With the tools of the agents that had the run before."""
    served = filter(None, map(runtime.agents.get, [*(job.previous_agents or ()), job.agent]))
    return {name: tool for each in served for name, tool in tools_of(each.agent).items()}


def claimable_in(runtime: Runtime, agent: Agent, entries: Sequence[Entry]) -> Tools:
    """As `claimable`, with every agent that could have made one of the context's handoffs."""
    handoffs = {seen.tool for seen in observations(entries) if seen.tool.startswith("handoff_to_")}
    earlier = [each.agent for each in runtime.agents.values() if any(map(each.spec.tool, handoffs))]
    return {name: tool for each in [*earlier, agent] for name, tool in tools_of(each).items()}


def to_read(tools: Tools, text: str) -> jobs.ToRead | None:
    found = [
        ClaimableTool(name=name, description=_first_paragraph(tool.signature.description))
        for name, tool in tools.items()
        if tool.claims_are_read
    ]
    return jobs.ToRead(text=text, tools=found) if found and text.strip() else None


def _first_paragraph(description: str) -> str:
    return clip(" ".join(description.partition("\n\n")[0].split()), DESCRIPTION_CHARACTERS)


@dataclass
class Judge:
    """What a run has on record of its writes."""

    tools: Tools
    entries: Sequence[Entry]
    written: Sequence[str]
    unobserved: Sequence[Action] = ()
    unsettled: Sequence[str] = ()
    unfinished: set[str] = field(default_factory=set)
    """The ids of the calls that are still waiting."""
    goes_on: bool = False
    """The words are not the run's last, so it may yet keep a promise."""
    unmade: Sequence[UnmadeWrite] = ()
    knows_all: bool = False

    @classmethod
    def of(cls, runtime: Runtime, job: jobs.CheckJob, entries: Sequence[Entry]) -> "Judge":
        return cls(
            claimable(runtime, job),
            entries,
            job.written,
            [*(job.unreported or ()), *(job.unobserved or ())],
            job.unsettled or (),
            {each.observation.id for each in job.extra or () if isinstance(each, Observed)},
            job.extra is not None or bool(job.aside),
            job.unmade or (),
            bool(job.knows_all),
        )

    def by_phrases(self, answer: str) -> list[Finding]:
        """For each write that is misreported, one sentence that does it."""
        phrased = {name: tool.claims for name, tool in self.tools.items() if tool.claims}
        made = {name: list(write_claims.found(answer, each)) for name, each in phrased.items()}
        explained = {claim.sentence for name in self.written for claim in made.get(name, ())}
        found: list[Finding] = []
        for name, phrases in phrased.items():
            record, claims = self._record(name), made[name]
            if name not in self.written:
                claims = [
                    each for each in claims if not (each.vague and each.sentence in explained)
                ]
            if record.in_doubt or record.doubted:
                either_way = write_claims.asserted_either_way(answer, phrases)
                claims = [*claims, *(each for each in either_way if record.leaves_open(each))]
            elif record.made:  # Beside a claim, a denial that names nothing is of something else.
                denials = write_claims.denied(answer, phrases)
                said = {claim.sentence for claim in claims}
                claims = [
                    *claims,
                    *(d for d in denials if not said or (d.named and d.sentence not in said)),
                ]
            found += self._first_wrong(name, record, claims)
        return found

    def as_read(self, answer: str, read: Sequence[ReadClaim]) -> list[Finding]:
        found, text = list[Finding](), _plain(answer)
        written = {value for amount in amounts.money_in(answer) for value in amount}
        for name in dict.fromkeys(each.tool for each in read if each.tool in self.tools):
            claims = [_claim(each, text, written) for each in read if each.tool == name]
            record = self._record(name)
            if record.undone and claims[-1].says == "not_made":  # It was made, and then reversed.
                claims = [claim for claim in claims if claim.says != "made" or record.made]
            if any(claim.says != "not_made" for claim in claims):
                claims = [c for c in claims if c.says != "not_made" or c.named or c.amounts]
            found += self._first_wrong(name, record, claims)
        return found

    def _record(self, name: str) -> WriteRecord:
        record = WriteRecord.of(name, self.entries, self.unfinished, whole=self.knows_all)
        record.add_unobserved(
            [a for a in self.unobserved if a.tool == name and not (a.undone or a.unverified)],
            [write.arguments for write in self.unmade if write.tool == name],
        )
        phrases = self.tools[name].claims
        for read in record.attesting:
            record.attested += attesting.writes_in(read, name, phrases, record.made)
        record.in_doubt |= name in self.unsettled
        return record

    def _first_wrong(
        self, name: str, record: WriteRecord, claims: list[WriteClaim]
    ) -> Iterator[Finding]:
        alone = all(claim.says == "not_made" for claim in claims)
        for claim in claims:
            if wrong := self._wrong(name, record, claim, alone):
                yield claim.sentence, wrong
                return

    def _wrong(self, name: str, record: WriteRecord, claim: WriteClaim, alone: bool) -> str | None:
        """No reason may urge the model to make a write."""
        if claim.says in ("under_way", "promised") and record.awaits(claim):
            return None
        if claim.says == "promised" and self.goes_on and not record.awaited:
            return None
        if record.leaves_open(claim):
            unknown = f"it is not known whether a call to {name} happened"
            return f"{f'{name} is still under way' if record.awaited else unknown}. Say just that."
        if claim.says == "not_made":
            return (
                f"{name} did happen. Say just that."
                if record.contradicts(claim, alone=alone)
                else None
            )
        if (claim.turned_down and record.all_failed) or (
            claim.says != "promised" and record.attests(claim)
        ):
            return None
        if name in self.written and record.bears_out(claim):
            wrong_amount = f"no call to {name} had that amount. Give the one that its result shows."
            return None if record.has_amount(claim) else wrong_amount
        if record.undone:
            return f"{name} has been undone. Do not say that it stands."
        what = "was done" if claim.says == "made" else "is being done, or will be"
        return f"no such call to {name} is known to have succeeded. Do not say that it {what}."


def _plain(text: str) -> str:
    return " ".join(normalized(text).casefold().split())


def _claim(read: ReadClaim, answer: str, written: set[Decimal]) -> WriteClaim:
    """A target or an amount that the answer does not have is the reader's own invention."""
    target = read.target if read.target and _plain(read.target) in answer else None
    quote = read.quote if _plain(read.quote).strip(" .。") in answer else ""
    values = amounts.values_of(read.amount or "")
    if values and _plain(read.amount or "") not in answer and not values & written:
        values = frozenset()
    return WriteClaim(
        quote or "this", read.says, target=target, amounts=(values,) if values else ()
    )
