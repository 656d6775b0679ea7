"""Says what a run is waiting for, and what a person at the terminal can do about it."""

import shlex
from datetime import datetime

from stepwell.schemas.waits import Wait

LONG_KINDS = ("callback", "timer")
"""The waits that may take days, though nothing is wrong and no person is needed."""


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def wait_text(wait: Wait, run_id: str | None = None) -> str:
    """With `run_id`, a wait of another run is marked as a sub-agent's."""
    about = " ".join(filter(None, [wait.call, wait.tool]))
    parts = [
        f"{wait.kind} for {about}" if about else f"{wait.kind} {wait.id}",
        wait.ref and f"ref {wait.ref}",
        wait.deadline and f"until {when(wait.deadline)}",
        run_id and wait.run_id != run_id and f"in the sub-agent's run {wait.run_id}",
    ]
    text = ", ".join(part for part in parts if isinstance(part, str) and part)
    return f"{text}: {wait.reason}" if wait.reason else text


def command_for(wait: Wait, run_id: str, tenant: str | None) -> str | None:
    """The command that ends the wait early, safe to paste into a shell whatever the ref holds."""
    if wait.ref:
        return shell_command("resolve", [wait.ref], _tenant(tenant) + "--result JSON")
    if wait.kind == "timer" and wait.run_id == run_id:
        return shell_command("message", [run_id, "TEXT"])
    return None


def _tenant(tenant: str | None) -> str:
    return f"--tenant {shlex.quote(tenant)} " if tenant else ""


def shell_command(name: str, arguments: list[str], options: str = "") -> str:
    quoted = shlex.join(arguments)
    dashed = any(each.startswith("-") for each in arguments)
    parts = [options, "--", quoted] if dashed else [quoted, options]
    return " ".join(filter(None, ["stepwell", name, *parts]))
