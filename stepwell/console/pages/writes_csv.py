"""The write log as CSV, in which no cell can act as a formula."""

import csv
import io
import re
from collections.abc import Iterable

from stepwell.schemas.audit import LoggedWrite
from stepwell.schemas.base import dumps

MOST_ROWS = 100_000
COLUMNS = "at outcome tool arguments approved_by key run_id call agent user_id tenant detail"

# Where the locale's separator is a semicolon or a tab, a spreadsheet begins a cell there too.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"\ufeff\u200b]{0,100}[=+@＝＋＠－-]|[\s"]{100})""")


def of(writes: Iterable[LoggedWrite]) -> bytes:
    """With a byte order mark, without which Excel does not read UTF-8."""
    text = io.StringIO()
    rows = csv.writer(text, quoting=csv.QUOTE_ALL)
    rows.writerow(COLUMNS.split())
    for write in writes:
        cells = write.model_dump(mode="json") | {"approved_by": ", ".join(write.approved_by)}
        cells["arguments"] = None if write.arguments is None else dumps(write.arguments)
        rows.writerow(_FORMULA.sub(r"\1'", cells[name] or "") for name in COLUMNS.split())
    return text.getvalue().encode("utf-8-sig", errors="replace")
