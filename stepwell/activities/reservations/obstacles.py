"""Reads what the store has on a write, and says what stands in its way."""

from datetime import datetime

from stepwell.schemas.base import Json, brief
from stepwell.schemas.call_results import Ruling
from stepwell.schemas.request import User, same_person
from stepwell.schemas.reservations import MadeWrite, Obstacle, ObstacleKind, Reservation
from stepwell.store.reservations import Standing, WriteRow, next_generation

REASONS: dict[ObstacleKind, str] = {
    "made": "A write with the same key has been made.",
    "doubt": "A write with the same key may have been made, and a person is being asked.",
    "key": "A write with the same key is under way.",
    "lock": "Another write holds the lock.",
    "database": "The database that holds the keys, locks and limits cannot be reached.",
    "moved": "Its reservation has changed since the gate looked.",
    "own": "The run had begun this very write before.",
}


def ruling(
    kind: ObstacleKind, made: MadeWrite | None = None, reservation: Reservation | None = None
) -> Ruling:
    obstacle = Obstacle(kind=kind, made=made)
    return Ruling(verdict="deny", reason=REASONS[kind], obstacle=obstacle, reservation=reservation)


def provisional() -> Ruling:
    reason = "Another run has made this write as a part of an atomic group, and may yet undo it."
    return Ruling(verdict="deny", reason=reason, obstacle=Obstacle(kind="key", provisional=True))


def undone_already(arguments: Json, fingerprint: str, now: datetime) -> Ruling:
    made = MadeWrite(at=now, arguments=brief(arguments), fingerprint=fingerprint)
    made.result = "The write has been undone already."
    return ruling("made", made)


def made_write(row: WriteRow, asker: User) -> MadeWrite:
    made = MadeWrite(at=row.made_at or row.started_at)
    if record := row.record:
        made.run_id, made.fingerprint = row.started_by, record.fingerprint
        made.arguments, made.untrusted = brief(record.arguments), record.untrusted
        made.unverified = record.unverified
        made.result = record.result if same_person(record.user, asker) else None
    return made


def of_the_key(row: WriteRow | None, asker: User) -> Ruling | None:
    if row is None or row.state == "freed":
        return None
    return ruling("key") if row.unsettled else ruling("made", made_write(row, asker))


def of_an_attempt(
    standing: Standing, wanted: Reservation, asker: User, *, keyed: bool
) -> Ruling | None:
    row = standing.row
    now = Reservation(id=wanted.id if keyed else None, generation=next_generation(row))
    taken = row is not None and row.state != "freed"
    if row and taken and row.reservation == wanted:
        return ruling("own")
    if keyed and taken:
        return of_the_key(row, asker)
    if standing.locked_by:
        return ruling("lock")
    return ruling("moved", reservation=now) if now.generation != wanted.generation else None
