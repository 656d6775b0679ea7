"""The folder for what Stepwell keeps on this machine."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("STEPWELL_HOME") or ".stepwell").expanduser().absolute()
