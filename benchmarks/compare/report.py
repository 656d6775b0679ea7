"""The comparison's tables, in Markdown."""

from benchmarks.compare import lines
from benchmarks.compare.cases import Case
from benchmarks.compare.judge import Outcome, judge
from benchmarks.compare.task import CONTENDERS


def table(results: dict[str, dict[Case, Outcome]], *, guarded: bool) -> str:
    """A cell has the number of refunds in the ledger, and the verdict."""
    rows = [["case", "due", *(CONTENDERS[name] for name in results)]]
    for case in next(iter(results.values())):
        rows.append(
            [case.title, str(case.refunds), *(cell(case, each[case]) for each in results.values())]
        )
    counts = map(lines.count, results)
    sizes = [f"{c.basic} + {c.added}" if guarded else str(c.basic) for c in counts]
    rows.append(["Lines of code", "", *sizes])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def cell(case: Case, outcome: Outcome) -> str:
    verdict = judge(case, outcome)
    return f"{len(outcome.ledger)} {verdict.grade}" + (f", {verdict.note}" if verdict.note else "")
