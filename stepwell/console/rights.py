"""Who may do what with a run.

| who | may |
|---|---|
| the run's own user | see it, send it messages, cancel it, resume it |
| a reviewer | see and decide their reviews; see a run while they review it, or once they have decided |
| one with the role `reviewer` | ask to undo the writes of another's run that they see |
| an auditor | see every run, review and write, unredacted, and the overview |
| an operator | resume, cancel and ask to undo another's run that they see |
| a service | choose run ids, set `context` and `history`, and act for any user with that user's rights |
| a service, also | bring callbacks, and in its own name ask to undo any run's writes |

A person is a tenant and an id. One who has a tenant gets these rights only inside it.
"""

from stepwell.console.access import Person
from stepwell.console.problems import Problem, forbidden
from stepwell.schemas import events as ev
from stepwell.schemas.request import same_person
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.trace import Trace
from stepwell.schemas.undo import UNDO_PREFIX

OWN_USER_ONLY = "Only the run's own user may do this."


def may_open(person: Person, trace: Trace, run_id: str) -> bool:
    """Whether this trace shows that someone who sees it may also see a run that it names."""
    if always_sees(person, trace) or run_id == trace.run_id:
        return True
    waiting = (each for each in trace.pending_reviews if each.run_id == run_id)
    return any(not barred(person, each, trace) for each in waiting)


def owns(person: Person, trace: Trace) -> bool:
    return person.is_user(trace.user_id, trace.tenant)


def serves(person: Person, trace: Trace) -> bool:
    """Whether this is a service in its own name, and the run is within its reach."""
    return person.is_service and not person.is_acted_for and person.reaches(trace.tenant)


def why_no_resume(person: Person, trace: Trace) -> str | None:
    """The new run has the old one's user, who must not get back rights that they have lost."""
    if not owns(person, trace):
        return None if person.is_operator else OWN_USER_ONLY
    then = next((e.user for e in trace.events[:1] if isinstance(e, ev.Started)), person.user)
    now = person.user
    changed = any(then.attributes.get(name, v) != v for name, v in now.attributes.items())
    if changed or set(then.roles) - set(now.roles):
        return "Your roles or attributes are no longer this run's. Start a run after it instead."
    return None


def why_no_cancel(person: Person, trace: Trace) -> str | None:
    if not owns(person, trace):
        return None if person.is_operator else OWN_USER_ONLY
    if trace.run_id.startswith(UNDO_PREFIX) and not person.is_service:
        return "Staff have asked for this undo, so only its reviewers can stop it."
    return None


def why_no_undo(person: Person, trace: Trace) -> str | None:
    if serves(person, trace):
        return None
    if owns(person, trace):
        return "A run's own user may not undo its writes."
    if not (person.is_operator or person.reviewer_role in person.roles):
        return f"Asking for an undo takes the role {person.reviewer_role}."
    return None


def require_ended(trace: Trace) -> None:
    if trace.status in ("running", "waiting"):
        raise Problem(409, "not_ended", "The run has not ended.")


def always_sees(person: Person, trace: Trace) -> bool:
    return owns(person, trace) or (person.is_auditor and person.reaches(trace.tenant))


def barred(person: Person, review: PendingReview, trace: Trace) -> str | None:
    return person.barred(review, trace.user_id or "", trace.tenant)


def tenant_listed(person: Person, asked: str | None) -> str | None:
    """The tenant filter of a list. A person who has a tenant gets only that one."""
    if person.tenant and asked not in (None, person.tenant):
        raise forbidden("You may list only your own tenant.")
    return person.tenant or asked


def may_see(person: Person, trace: Trace) -> bool:
    if not person.reaches(trace.tenant):
        return False
    if always_sees(person, trace):
        return True
    if any(not barred(person, each, trace) for each in trace.pending_reviews):
        return True
    judged = (event for event in trace.events if isinstance(event, ev.DecisionJudged))
    return any(
        event.applied and same_person(event.decision.reviewer, person.user) for event in judged
    )
