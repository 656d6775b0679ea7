"""`@tool`: a typed function that an agent may call."""

import copy
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, get_args, overload

from typing_extensions import TypeVar

from stepwell.agents import advice
from stepwell.agents.context import Context
from stepwell.agents.hooks import Hook, definition_of
from stepwell.agents.limits import Limit, tool_limits
from stepwell.agents.parameters import by_name, receiver_of
from stepwell.agents.signature import Signature
from stepwell.agents.verdicts import Duration, Review
from stepwell.agents.wording import wording_of
from stepwell.schemas.base import TEN_YEARS, to_seconds
from stepwell.schemas.spec import Risk

P = ParamSpec("P")
R = TypeVar("R")
Deps = TypeVar("Deps", default=Any, contravariant=True)
Function = Callable[..., Any]

TIMEOUT, INLINE_TIMEOUT, LONGEST_INLINE_TIMEOUT = 30, 2, 5
_OUTERMOST = "Use @tool once, and last: above other decorators, and around a partial"


class Tool(Generic[P, R, Deps]):
    """A function that an agent may call, made by `@tool`. Calling it skips the gate, for unit tests."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        risk: Risk,
        name: str | None = None,
        description: str | None = None,
        roles: Sequence[str] = (),
        authorize: Function | None = None,
        policy: Function | None = None,
        review: Review | Function | None = None,
        idempotent: bool = False,
        repeatable: bool = False,
        reconcile: Function | None = None,
        verify: Function | None = None,
        claims: Sequence[str | re.Pattern[str]] | bool = (),
        settles: Sequence[str] = (),
        untrusted: bool = False,
        outward: bool = False,
        inline: bool = False,
        timeout: Duration | None = None,
        attempts: int = 3,
        key: Function | None = None,
        lock: Function | None = None,
        limits: Sequence[Limit] = (),
        not_made_on: Sequence[type[Exception]] = (),
        offered: Function | None = None,
        undo: Function | None = None,
        attests: "Sequence[Tool[..., Any] | str] | Mapping[Any, Function]" = (),
        targets: Sequence[str] = (),
        destructive: bool = False,
        trusted: Sequence[str] = (),
        statement: str | Mapping[str, str] | None = None,
        signature: Signature | None = None,
    ) -> None:
        self._of_class = isinstance(function, classmethod)
        function = _function_in(function)
        self._declared = function
        self.function: Function = function if signature else by_name(function)
        """Takes each argument by name."""
        self.receiver = receiver_of(function)
        """The name of `self`, in a method that is not yet bound."""
        self.bound: dict[str, Any] = {}
        """Once it is, its object under that name, which its hooks may ask for."""
        self.name = _name_of(function) if name is None else name
        self.risk, self.inline, self.attempts = risk, inline, attempts
        self.idempotent, self.repeatable = idempotent, repeatable
        self.untrusted, self.outward = untrusted, outward
        self.roles = listed(roles, f"roles of tool {self.name}")
        self.claims_are_read = claims is True
        self.claims = (
            [] if isinstance(claims, bool) else listed(claims, f"claims of tool {self.name}")
        )
        self.targets, self.destructive = (
            listed(targets, f"targets of tool {self.name}"),
            destructive,
        )
        self.trusted = listed(trusted, f"trusted fields of tool {self.name}")
        self.settles = listed(settles, f"settles of tool {self.name}")
        default = INLINE_TIMEOUT if inline else TIMEOUT
        self.timeout: float = default if timeout is None else to_seconds(timeout)
        self.signature = signature or Signature(function, self.name, self.receiver)
        if description is not None:
            self.signature.description = description
        self.authorize = self._hook(authorize, "authorize")
        self.policy = self._hook(policy, "policy")
        self.reconcile = self._hook(reconcile, "reconcile")
        self.verify = self._hook(verify, "verify", "result")
        self.review = review if isinstance(review, Review) else self._hook(review, "review")
        self.key, self.lock = self._hook(key, "key"), self._hook(lock, "lock")
        self.limits = tool_limits(
            listed(limits, f"limits of tool {self.name}"),
            [*self.signature.names, *self._self],
            self.name,
        )
        self.not_made_on = tuple(listed(not_made_on, f"not_made_on of tool {self.name}"))
        self._snapshots = [
            self._hook(each.snapshot, "snapshot")
            for each in (review, *(limit.over for limit in self.limits))
            if isinstance(each, Review) and callable(each.snapshot)
        ]
        self.offered = (
            None if offered is None else Hook(offered, self._self, f"offered of tool {self.name}")
        )
        self.undo = undo if isinstance(undo, Tool) else self._hook(undo, "undo", "result")
        self.statement = wording_of(statement, self.signature.names, self.name)
        self.attests = self._attests(attests)
        """By the write's name, the function that says whether a result shows one."""
        self.__doc__ = function.__doc__
        if problem := self._problem():
            raise ValueError(f"Tool {self.name}: {problem}.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._declared(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """A method's tool is bound to its object, as the method would be."""
        target = owner if self._of_class else instance
        if self.receiver is None or target is None:
            return self
        made = copy.copy(self)
        made._declared = MethodType(self._declared, target)
        made.function = by_name(made._declared)
        made.receiver, made.bound = None, {self.receiver: target}
        return made

    def __repr__(self) -> str:
        return f"<tool {self.name}: {self.risk}>"

    @property
    def writes(self) -> bool:
        return self.risk != "read"

    @property
    def reserves(self) -> bool:
        """Whether its writes are reserved in the store, where all runs see them."""
        return bool(self.key or self.lock or self.limits)

    @property
    def wants_context(self) -> bool:
        hooks: list[object] = [self.authorize, self.policy, self.review, self.reconcile]
        hooks += [self.verify, self.key, self.lock, *self._snapshots, *self.attests.values()]
        hooks += [hook for limit in self.limits for hook in (limit.of, limit.per)]
        asked = any(isinstance(hook, Hook) and "ctx" in hook.wants for hook in hooks)
        return asked or bool(self.targets) or self.signature.context_name is not None

    @property
    def _self(self) -> list[str]:
        return [self.receiver] if self.receiver else []

    def _hook(self, function: Function | None, role: str, *more: str) -> Hook | None:
        if function is None:
            return None
        return Hook(
            function, [*self.signature.names, *self._self, *more], f"{role} of tool {self.name}"
        )

    def _attests(self, given: Sequence[Any] | Mapping[Any, Function]) -> dict[str, Hook | None]:
        writes = listed(
            [*given] if isinstance(given, Mapping) else given, f"attests of {self.name}"
        )
        if not all(isinstance(w, str) or (isinstance(w, Tool) and w.writes) for w in writes):
            raise TypeError(f"Tool {self.name}: attests lists write tools, or their names.")
        shows = given if isinstance(given, Mapping) else {}
        return {
            getattr(w, "name", w): self._hook(shows.get(w), "attests", "result") for w in writes
        }

    def _problem(self) -> str | None:
        needed = (
            self.undo.signature.schema.get("required", ()) if isinstance(self.undo, Tool) else ()
        )
        lacking = [name for name in needed if name not in (*self.signature.names, "result")]
        problems = {
            "risk must be read, write or write_review": self.risk not in get_args(Risk),
            "a name is 1 to 200 printable characters, with no spaces": not (
                re.fullmatch(r"\S{1,200}", self.name) and self.name.isprintable()
            ),
            "timeout must be above zero": not 0 < self.timeout <= TEN_YEARS,
            "attempts must be from 1 to 100": not 1 <= self.attempts <= 100,
            "only a read can be inline": self.inline and self.writes,
            f"an inline read's timeout is at most {LONGEST_INLINE_TIMEOUT} seconds": self.inline
            and self.timeout > LONGEST_INLINE_TIMEOUT,
            "reconcile and claims are for writes": not self.writes
            and bool(self.reconcile or self.claims or self.claims_are_read),
            "destructive and statement are for writes": not self.writes
            and bool(self.destructive or self.statement),
            "attests is for reads": self.writes and bool(self.attests),
            "targets are for writes and outward reads": bool(self.targets)
            and not (self.writes or self.outward),
            f"its targets must be among its arguments: {', '.join(self.signature.names)}": not all(
                name in self.signature.names for name in self.targets
            ),
            "trusted is a list of field names": not all(
                isinstance(f, str) and f for f in self.trusted
            ),
            "key, lock, limits and not_made_on are for writes": not self.writes
            and bool(self.reserves or self.not_made_on),
            "undo is for writes": not self.writes and self.undo is not None,
            "its undo must be a write": isinstance(self.undo, Tool) and not self.undo.writes,
            f"its undo needs {', '.join(lacking)}, which is neither its argument nor `result`": bool(
                lacking
            ),
            "not_made_on is a list of exception classes": not all(
                isinstance(kind, type) and issubclass(kind, Exception) for kind in self.not_made_on
            ),
            "a claim cannot be empty": any(
                isinstance(c, str) and not c.strip() for c in self.claims
            ),
        }
        return next((problem for problem, found in problems.items() if found), None)


class ToolSource(ABC):
    """Stands in an agent's list for tools that are known only when a worker starts."""

    @abstractmethod
    def _open(self) -> AbstractAsyncContextManager[list[Tool[..., Any]]]:
        """The tools, which work while the block lasts. Raises ValueError if it cannot give them."""


def _function_in(declared: Any) -> Function:
    if theirs := advice.for_foreign_tool(declared):
        raise TypeError(f"@tool takes a function, and {theirs}.")
    if _holds_a_tool(declared):
        raise TypeError(f"{_OUTERMOST}.")
    function: Function = (
        declared.__func__ if isinstance(declared, staticmethod | classmethod) else declared
    )
    if not callable(function):
        raise TypeError(f"@tool takes a function or a method, not {declared!r}.")
    return function


def _holds_a_tool(function: Any) -> bool:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return isinstance(function, Tool)


def _name_of(function: Function) -> str:
    """A callable object is named after its class: `LookUp` gives `look_up`."""
    while isinstance(function, partial):
        function = function.func
    if (name := getattr(function, "__name__", None)) == "<lambda>":
        raise ValueError("A lambda has no name of its own. Give the tool a name=.")
    return name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(function).__name__).lower()


def as_listed(item: Any, agent: str) -> Tool[..., Any]:
    """An item of an agent's `tools`. Raises TypeError, with advice, unless it is ready to run."""
    if isinstance(item, MethodType) and isinstance(item.__func__, Tool):  # Under @classmethod.
        item = item.__func__.__get__(item.__self__)
    if not isinstance(item, Tool):
        wrapped = _holds_a_tool(item)
        raise TypeError(
            f"Agent {agent}: {_OUTERMOST if wrapped else advice.for_undecorated(item)}."
        )
    if item.receiver:
        raise TypeError(
            f"Agent {agent}: the tool {item.name} is a method. List it from an object, "
            f"not from its class: tools=[instance.{definition_of(item._declared).__name__}]."
        )
    return item


def listed(items: Sequence[R], what: str) -> list[R]:
    """A lone string is a sequence too, and would be taken letter by letter."""
    if isinstance(items, str) or not isinstance(items, Sequence | set | frozenset):
        raise TypeError(f"The {what} must be a list, not {items!r}.")
    return list(items)


class ToolDecorator(Protocol):
    """Tells a type checker which `Deps` a tool needs, if its first parameter is its context."""

    @overload
    def __call__(
        self, function: Callable[Concatenate[Context[Deps], P], R], /
    ) -> Tool[Concatenate[Context[Deps], P], R, Deps]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@advice.with_advice
def tool(
    *,
    risk: Risk,
    name: str | None = None,
    description: str | None = None,
    roles: Sequence[str] = (),
    authorize: Function | None = None,
    policy: Function | None = None,
    review: Review | Function | None = None,
    idempotent: bool = False,
    repeatable: bool = False,
    reconcile: Function | None = None,
    verify: Function | None = None,
    claims: Sequence[str | re.Pattern[str]] | bool = (),
    settles: Sequence[str] = (),
    untrusted: bool = False,
    outward: bool = False,
    inline: bool = False,
    timeout: Duration | None = None,
    attempts: int = 3,
    key: Function | None = None,
    lock: Function | None = None,
    limits: Sequence[Limit] = (),
    not_made_on: Sequence[type[Exception]] = (),
    offered: Function | None = None,
    undo: Function | None = None,
    attests: "Sequence[Tool[..., Any] | str] | Mapping[Any, Function]" = (),
    targets: Sequence[str] = (),
    destructive: bool = False,
    trusted: Sequence[str] = (),
    statement: str | Mapping[str, str] | None = None,
) -> ToolDecorator:
    """Turn a typed function, sync or async, into a tool.

    `authorize`, `policy`, `review`, `reconcile`, `verify`, `key` and `lock` are functions, sync or
    async, that take `ctx` and any of the tool's arguments by name.

    Args:
        risk: `read`, `write` (runs by itself) or `write_review` (waits for a person).
        name: The function's own, if not given.
        description: For the model. The function's docstring, if not given.
        roles: The run's user needs all of these, or the model is not shown the tool.
        authorize: Raises `Denied` if the resource is not the user's.
        policy: Returns `Allow` or `Review`, raises `Denied`, or returns None to leave it to `risk`.
        review: Who decides this tool's reviews: a `Review`, or a function that returns one.
        idempotent: The backend honours `ctx.idempotency_key`, so the write is safe to retry.
        repeatable: An identical call is meant to run again, as a poll or a second notification is.
        reconcile: Says whether a write in doubt happened: True, False (certainly not) or None.
        verify: Also takes `result`. Returns a `Check`, or None to continue.
        claims: Phrases with which an answer would claim this write, such as "refund submitted".
            Or True, to have a model read each answer, in any language.
        attests: The writes that this read's result can show to have been made earlier. Or, for
            each, a function of `result` that says whether it does.
        targets: The arguments that say who or what is affected. If each came from the user or from a
            trusted result, untrusted text sends the call to no person. If not, it always goes to one.
        destructive: After untrusted text, only a target that the user gave will do.
        trusted: The fields of an untrusted result, at any depth, that outsiders cannot set.
        statement: The write in a few words, for `result.statement`, as in "Refund of {amount}".
            Or one for each of `en` and `zh`.
        settles: The missing items that a result of this tool supplies.
        untrusted: The result holds text from outsiders, such as a web page or an email.
        outward: This read sends data out, as fetching a URL does.
        inline: A fast read, run as a local activity.
        timeout: For one attempt. 30 seconds, or 2 if inline.
        attempts: The most attempts at one call.
        key: Names the write, which is then made once over all the tenant's runs.
        lock: Names what the write needs to itself. Any tools that give the same name take turns.
        limits: Caps on the tool's writes, over all runs.
        not_made_on: The exceptions that prove that the write did not happen.
        offered: Takes `ctx`, and says whether the tool applies. It is asked once, as a run starts.
        undo: Reverses the write: a function, or a write tool with its own review, key and the like.
            It may also take the write's `result`.
    """
    options = dict(locals())

    def decorate(function: Function) -> Any:
        return Tool(function, **options)

    return decorate
