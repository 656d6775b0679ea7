"""The SQL record of runs: an index and archive that follows their histories."""

from stepwell.store.errors import StoreError, StoreUnavailable
from stepwell.store.store import Store
from stepwell.store.writer import Writer

__all__ = ["Store", "StoreError", "StoreUnavailable", "Writer"]
