"""One worker under many runs and large ones, and what a run costs Temporal."""
