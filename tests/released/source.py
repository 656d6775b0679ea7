"""The first release's code, out of git's history."""

import io
import subprocess
import zipfile
from pathlib import Path

FIRST_RELEASE = "e494efe"


def extract(folder):
    """Put the package `stepwell` there. False if git or that commit is not at hand."""
    command = ["git", "archive", "--format=zip", "-0", FIRST_RELEASE, "stepwell"]
    try:
        archive = subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return False
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    return True
