"""An agent: instructions, tools, a model and the rules that they run under."""

import copy
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Generic

from pydantic import Field, TypeAdapter
from typing_extensions import TypeForm, TypeVar

from stepwell.agents import undo
from stepwell.agents.guardrails import Guardrail, Requires
from stepwell.agents.hooks import Hook
from stepwell.agents.model import Model
from stepwell.agents.tools import Function, Tool, ToolSource, as_listed, listed
from stepwell.agents.verdicts import Duration
from stepwell.masking import DEFAULT_KINDS, Kind, Masker
from stepwell.schemas.base import TEN_YEARS, to_seconds
from stepwell.schemas.request import Budget, Words
from stepwell.schemas.result import Output
from stepwell.schemas.spec import HUMAN

Deps = TypeVar("Deps", default=Any)
DepsFactory = Callable[
    [], Deps | Awaitable[Deps] | AbstractContextManager[Deps] | AbstractAsyncContextManager[Deps]
]

DEFAULT_STEPS = 30
TASK = "What to do, with all that it needs to know. It sees nothing else of this conversation."
RESERVED = (
    *("give_up", "ask_user", "update_plan", "final_answer"),
    *("read_observation", "search_observations"),
)
MEMORY_TOOLS = ("remember", "recall", "forget")


class AgentTool(Tool[..., Any]):
    """Made by `Agent.as_tool`."""

    agent: "Agent"


class Agent(Generic[Deps, Output]):
    """What a model is told, which tools it may ask for, and the rules that its runs are held to.

    Give it to a `Worker`, and start runs of it with `Client.start`. A type checker infers
    `Agent[Deps, Output]` from `deps` and `output`, and holds each tool's `Context[...]` to `Deps`.

    Args:
        name: What a request calls it by.
        instructions: The system prompt, or a function of `ctx` that gives it, once for each run.
        tools: Made with `@tool`, or an `MCPServer` for all of its own.
        model: A `Model` or its name. If not given, `STEPWELL_MODEL` on the worker.
        fallbacks: Tried in order when the model cannot be reached.
        side_model: A cheaper model, tried first for intake, summaries and reflection.
        stream: Publish the model's text as it is written, for `run.tokens()`. With a guardrail
            on answers, only the checked answer is published.
        budget: 30 steps, unless it says otherwise.
        deps: Given to tools as `ctx.deps`. A function is called when the worker starts; it may
            return the value or a context manager of it, sync or async.
        intake: Have the model read the user's words into a goal first.
        plan: Have the model plan first, and track its steps.
        reflect: Have a separate model call judge the answer.
        ask_user: Let the model ask the user a question, and wait for the answer.
        memory: Let the model keep notes about each user, which outlive the run.
        output: A Pydantic type for the result's `output`.
        policies: Run on every call, with `ctx`, `tool`, `arguments` and `risk` by name. Each raises
            `Denied`, or returns `Review` or None.
        guardrails: Made with `@guardrail`.
        checks: Of the answer: `requires(...)`, or a function of `ctx`, `answer` and `output` that
            returns what is wrong, or None.
        grounded: Figures and identifiers in the answer must come from a tool, the user or the
            instructions, or from plain arithmetic on those.
        answer_attempts: How many answers may fail their checks before the run is blocked.
        hold_writes: Hold back a write that is asked for in the same reply as a read.
        mask: The kinds of sensitive data to mask.
        notifiers: Functions that are given each `Notice`, such as a `Webhook`.
        wait: Let the model wait and look again, for up to this long in all.
        atomic: Groups of write tools, each made whole or not at all. A run that would end with only
            a part of one undoes that part.
        handoffs: Whom the model may pass the conversation to: agents, the names of agents that the
            worker serves, or `"human"`.
        description: What the agent is for. It tells another agent's model when to hand off to it.
        reply_while_waiting: Answer the user's messages during a wait. The model may then withdraw
            a call that has not run.
    """

    def __init__(
        self,
        *,
        name: str,
        instructions: str | Function,
        tools: Sequence[Tool[..., Any, Deps] | ToolSource] = (),
        model: Model | str | None = None,
        fallbacks: Sequence[Model | str] = (),
        side_model: Model | str | None = None,
        stream: bool = False,
        budget: Budget | None = None,
        deps: Deps | DepsFactory[Deps] | None = None,
        intake: bool = True,
        plan: bool = False,
        reflect: bool = False,
        ask_user: bool = False,
        memory: bool = False,
        output: type[Output] | TypeForm[Output] | UnionType | None = None,
        policies: Sequence[Function] = (),
        guardrails: Sequence[Guardrail] = (),
        checks: Sequence[Requires | Function] = (),
        grounded: bool = False,
        answer_attempts: int = 3,
        hold_writes: bool = True,
        mask: Sequence[Kind] = DEFAULT_KINDS,
        notifiers: Sequence[Function] = (),
        wait: Duration | None = None,
        atomic: Sequence[Sequence[Tool[..., Any, Deps] | str]] = (),
        handoffs: "Sequence[Agent[Any, Any] | str]" = (),
        description: str | None = None,
        reply_while_waiting: bool = False,
    ) -> None:
        if not isinstance(name, str) or not 0 < len(name) <= 256 or not name.isprintable():
            raise ValueError("An agent's name is 1 to 256 printable characters.")
        if callable(instructions):
            Hook(instructions, [], f"The instructions of agent {name}")
        elif not isinstance(instructions, str):
            raise TypeError(
                f"Agent {name}: instructions must be text or a function, not {instructions!r}."
            )
        if not isinstance(budget, Budget | None):
            raise TypeError(f"Agent {name}: write its budget as Budget(steps=...), not {budget!r}.")
        if answer_attempts < 1:
            raise ValueError(f"Agent {name}: answer_attempts must be at least 1.")
        self.name, self.instructions, self.deps = name, instructions, deps
        self.intake, self.plan, self.reflect, self.ask_user = intake, plan, reflect, ask_user
        self.grounded, self.answer_attempts = grounded, answer_attempts
        self.hold_writes, self.memory = hold_writes, memory
        self.wait, self.reply_while_waiting = _seconds(wait, name), reply_while_waiting
        self.handoffs, self.description = _handoffs(handoffs, name), description
        self.atomic = undo.group_names(atomic, name)
        self._sources = [each for each in listed(tools, "tools") if isinstance(each, ToolSource)]
        self.tools = self._tools([each for each in tools if not isinstance(each, ToolSource)])
        self._undos = undo.undos_of(self.tools, name)
        if not self._sources:
            undo.check_groups(self.atomic, self.tools, name)
        models = [model, *listed(fallbacks, "fallbacks")]
        self.models = [each if isinstance(each, Model) else Model(each) for each in models]
        self.side_model = side_model if isinstance(side_model, Model | None) else Model(side_model)
        self.stream = stream
        budget = budget or Budget()
        self.budget = budget.model_copy(update={"steps": budget.steps or DEFAULT_STEPS})
        kind: Any = output
        self.output: TypeAdapter[Any] | None = None if kind is None else TypeAdapter(kind)
        offered = ["tool", "arguments", "risk"]
        self.policies = [Hook(each, offered, "A policy") for each in listed(policies, "policies")]
        self.guardrails = listed(guardrails, "guardrails")
        if not all(isinstance(each, Guardrail) for each in self.guardrails):
            raise TypeError(f"Agent {name}: put @guardrail(...) on each of its guardrails.")
        self._required, self.checks = self._checks(listed(checks, "checks"))
        self._masker = Masker(mask)
        self.notifiers = listed(notifiers, "notifiers")
        if not all(map(callable, self.notifiers)):
            raise TypeError(f"Agent {name}: a notifier is a function, or a Webhook(url).")

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    if TYPE_CHECKING:  # For `typed_runs.Gives`. A run that did not complete has no output.

        def _result_output(self) -> Output | None: ...

    def as_tool(
        self,
        description: str,
        *,
        name: str | None = None,
        roles: Sequence[str] = (),
        policy: Function | None = None,
        offered: Function | None = None,
    ) -> Tool[..., Any]:
        """This agent as another's tool. A call runs it as a child run, for the same user.

        Its own calls pass its own gate. `roles`, `policy` and `offered` say who may start it, and when.
        """

        def hand_over(task: Annotated[Words, Field(description=TASK)]) -> Any:
            raise TypeError("A sub-agent runs only as a part of a run.")

        hand_over.__doc__ = description
        named = name or "_".join(self.name.split())
        made = AgentTool(
            hand_over, risk="read", name=named, roles=roles, policy=policy, offered=offered
        )
        made.agent = self
        return made

    def _with_tools(self, found: Sequence[Tool[..., Any]]) -> "Agent":
        """A copy that has the tools of its sources too."""
        whole = copy.copy(self)
        whole._sources, whole.tools = [], self._tools([*self.tools.values(), *found])
        whole._require(self._required)
        whole._undos = undo.undos_of(whole.tools, self.name)
        undo.check_groups(self.atomic, whole.tools, self.name)
        return whole

    def _tools(self, tools: Sequence[Tool[..., Any]]) -> dict[str, Tool[..., Any]]:
        found: dict[str, Tool[..., Any]] = {}
        reserved = [*RESERVED, *MEMORY_TOOLS * self.memory, *map(handoff_tool, self.handoffs)]
        reserved += ["wait"] * bool(self.wait) + ["withdraw"] * self.reply_while_waiting
        for each in (as_listed(item, self.name) for item in tools):
            if each.name in found or each.name in reserved:
                raise ValueError(f"Agent {self.name}: the tool name {each.name} is taken.")
            found[each.name] = each
        return found

    def _require(self, required: list[str]) -> None:
        if unknown := [name for name in required if name not in self.tools]:
            raise ValueError(f"Agent {self.name} requires {unknown[0]}, which is not its tool.")

    def _checks(self, checks: Sequence[Requires | Function]) -> tuple[list[str], list[Hook]]:
        required = [name for each in checks if isinstance(each, Requires) for name in each.tools]
        if not self._sources:
            self._require(required)
        functions = [each for each in checks if not isinstance(each, Requires)]
        return required, [Hook(each, ["answer", "output"], "A check") for each in functions]


def name_of_target(target: Agent | str) -> str:
    return target.name if isinstance(target, Agent) else target


def handoff_tool(target: Agent | str) -> str:
    return f"handoff_to_{'_'.join(name_of_target(target).split())}"


def _handoffs(targets: Sequence[Agent | str], agent: str) -> list[Agent | str]:
    found = listed(targets, "handoffs")
    if not all(isinstance(each, Agent | str) for each in found):
        raise TypeError(f'Agent {agent}: a handoff goes to an Agent, its name, or "human".')
    if any(isinstance(each, Agent) and each.name == HUMAN for each in found):
        raise ValueError(
            f'Agent {agent}: "human" means a person, so no handoff reaches that agent.'
        )
    tools = [*map(handoff_tool, [agent, *found])]
    if len(set(tools)) < len(tools):
        raise ValueError(f"Agent {agent}: its handoffs name one agent twice, or itself.")
    return found


def _seconds(wait: Duration | None, agent: str) -> float | None:
    seconds = to_seconds(wait)
    if wait is not None and not (type(seconds) in (int, float) and 0 < seconds <= TEN_YEARS):
        raise ValueError(f"Agent {agent}: wait is a timedelta or seconds, above zero.")
    return None if wait is None else float(seconds)
