"""The life of a call: its phases, and the legal transitions between them.

The reducer changes a call's phase only through `move_to`, which holds it to the table. The diagram
in `docs/internals/architecture.md` is drawn from the same table.
"""

from stepwell.schemas.run import OpenCall, Phase, RunState

TRANSITIONS: dict[tuple[Phase, Phase], str] = {
    ("new", "ready"): "the gate allowed it",
    ("new", "review"): "it needs a person",
    ("new", "twin"): "it repeats an earlier call",
    ("new", "doubt"): "a recovery run takes it on",
    ("new", "done"): "a read ran, or it was refused",
    ("new", "pending"): "a read finishes later, or the model waits",
    ("twin", "done"): "the earlier call finished",
    ("review", "ready"): "approved or edited",
    ("review", "doubt"): "its outcome review closed",
    ("review", "new"): "an earlier write's outcome review closed",
    ("review", "done"): "rejected, answered, expired or released",
    ("ready", "started"): "an attempt at a write",
    ("ready", "review"): "it needs a person again",
    ("ready", "twin"): "its validated arguments repeat an earlier call",
    ("ready", "done"): "a read or sub-agent ran, or it was refused",
    ("ready", "pending"): "an approved read finishes later",
    ("started", "done"): "the write returned",
    ("started", "review"): "its result is held for a person",
    ("started", "ready"): "it certainly did not happen",
    ("started", "doubt"): "it may have happened",
    ("started", "pending"): "it was accepted, and finishes later",
    ("pending", "done"): "its callback came, or its time is up",
    ("pending", "review"): "its callback's result is held for a person",
    ("pending", "ready"): "its callback says that it did not happen",
    ("pending", "doubt"): "no callback came in time",
    ("doubt", "pending"): "it turns out to have been accepted",
    ("doubt", "started"): "an idempotent write is retried",
    ("doubt", "ready"): "it is proved not to have happened",
    ("doubt", "review"): "only a person can tell",
    ("doubt", "done"): "it is proved to have happened, or the run ended",
}
"""Each legal change of phase, with its cause. Staying in a phase is always legal."""


class IllegalTransition(ValueError):
    """The events do not describe a possible run: a rule has a bug, or a history is damaged.

    In a workflow this fails the task, so the run does nothing more until the bug is fixed.
    """


def move_to(run: RunState, call: OpenCall, phase: Phase) -> None:
    """Change a call's phase. After an event of unknown type, any change may be a legal one."""
    legal = phase == call.phase or (call.phase, phase) in TRANSITIONS
    if not legal and not run.unknown_event_types:
        raise IllegalTransition(f"Call {call.call.id} cannot go from {call.phase} to {phase}.")
    call.phase = phase
