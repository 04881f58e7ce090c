"""The judge of a thread: the tree that its turns must have built. It does no I/O.

The tree is worked out from what the client posted and from the events of each run, which `judge`
has checked. Nothing in it comes from the hub's own account of the thread.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .judge import Damage, Violation
from .messages import Event, Message, apply

# Every text of a conversation begins with this, so that it can be told from another tenant's.
SIGNATURE = re.compile(r"of tenant (\w+)")
CUT_OFF_RESULT = "This call was cut off"


@dataclass(frozen=True)
class Exchange:
    """A turn that has ended."""

    run_id: str
    # The path that the run went on from, with the user's new message.
    base: list[Message]
    log: list[bytes]
    begins_branch: bool
    # It brought only an answer, and failed before that was used. The thread is as it was.
    is_void: bool

    @cached_property
    def events(self) -> list[Event]:
        return [json.loads(event) for event in self.log]

    def path_after(self, count: int) -> list[Message]:
        return apply(self.base, self.events[:count])


class Tree:
    def __init__(self, tenant: str, thread: str) -> None:
        self.tenant = tenant
        self.thread = thread
        self.exchanges: list[Exchange] = []
        # The path from the first message to the head.
        self.path: list[Message] = []
        # The id of the question that waits for its answer at the head.
        self.question: str | None = None
        self._is_question_new = False
        self._answered: set[str] = set()
        # Each message with its parent, both as JSON. No two messages of a thread are the same.
        self._parents: dict[str, str | None] = {}

    def violation(self, damage: Damage, evidence: str) -> Violation:
        return Violation(damage, f"thread {self.thread} of {self.tenant}: {evidence}")

    def add(self, run_id: str, base: list[Message], log: list[bytes], answer: str | None) -> None:
        """Enters a run that has ended. `answer` is the question that its input answered."""
        ending = json.loads(log[-1])
        is_void = bool(answer) and ending["type"] == "RUN_ERROR" and len(log) <= 2
        exchange = Exchange(run_id, base, log, base[: len(self.path)] != self.path, is_void)
        self.exchanges.append(exchange)
        self.path = exchange.path_after(len(log))
        keys = [_key(message) for message in self.path]
        self._parents.update(zip(keys, [None, *keys], strict=False))

        asked = ending.get("outcome", {}).get("interrupts")
        self._is_question_new = bool(asked)
        if is_void:
            return
        if answer:
            self._answered.add(answer)
        self.question = asked[0]["id"] if asked else None

    def other_branches(self) -> list[list[Message]]:
        """Returns the path to each leaf but the head."""
        passed = {*self._parents.values(), _key(self.path[-1])}
        return [self._path_to(leaf) for leaf in self._parents if leaf not in passed]

    def check_nodes(self, nodes: list[dict[str, Any]], head: int | None) -> None:
        """Checks the hub's list of all nodes."""
        keys = {node["node"]: _key(node["message"]) for node in nodes}
        self.check_tenant("".join(keys.values()))
        found = Counter(_key(node["message"]) for node in nodes)
        missing = [key for key in self._parents if key not in found]
        strange = [key for key in found if key not in self._parents]
        if missing and strange:
            raise self.violation(Damage.CHANGE, f"{missing[0][:300]} is now {strange[0][:300]}")
        if missing:
            raise self.violation(Damage.LOSS, f"its tree lacks {missing[0][:300]}")
        if extra := strange or [key for key, count in found.items() if count > 1]:
            raise self.violation(Damage.DOUBLE, f"its tree has one too many of {extra[0][:300]}")
        for node in nodes:
            if keys.get(node["parent"], node["parent"]) != self._parents[keys[node["node"]]]:
                evidence = f"{node['message']['id']} has moved under the node {node['parent']}"
                raise self.violation(Damage.CHANGE, evidence)
        if keys.get(head) != _key(self.path[-1]):
            raise self.violation(Damage.CHANGE, f"its head is {head}, not {self.path[-1]['id']}")

    def check_current(self, messages: list[Message], interrupts: list[dict[str, Any]]) -> None:
        """Checks the thread as the hub gives it to a page."""
        self._check_path("a page", messages, self.path)
        pending = {interrupt["id"] for interrupt in interrupts}
        if again := pending & self._answered:
            raise self.violation(Damage.LOSS, f"{again} was answered, and is pending again")
        # A hub may stop showing a question once answers to it have failed.
        if self._is_question_new and self.question not in pending:
            raise self.violation(Damage.LOSS, f"the question {self.question} is not pending")

    def check_input(self, given: dict[str, Any], base: list[Message]) -> None:
        """Checks what an agent was told, apart from how the hub mends calls that were cut off."""
        if given["runbus"]["tenant"] != self.tenant:
            raise self.violation(Damage.LEAK, f"an agent was told {given['runbus']}")
        said = [each for each in given["messages"] if CUT_OFF_RESULT not in each["content"]]
        self._check_path("an agent", _without_calls(said), _without_calls(base))

    def check_tenant(self, text: str) -> None:
        if others := set(SIGNATURE.findall(text)) - {self.tenant}:
            raise self.violation(Damage.LEAK, f"it holds words of {sorted(others)}")

    def _check_path(self, reader: str, got: list[Message], expected: list[Message]) -> None:
        if got == expected:
            return
        self.check_tenant(json.dumps(got))
        at = next(at for at, each in enumerate([*expected, None]) if got[at : at + 1] != [each])
        evidence = f"{reader} got {got[at : at + 1]!s:.300} for {expected[at : at + 1]!s:.300}"
        raise self.violation(Damage.LOSS if len(got) < len(expected) else Damage.CHANGE, evidence)

    def _path_to(self, key: str | None) -> list[Message]:
        path = []
        while key:
            path.append(json.loads(key))
            key = self._parents[key]
        return path[::-1]


def signature(tenant: str) -> str:
    return f"of tenant {tenant}"


def _key(message: Message) -> str:
    return json.dumps(message, sort_keys=True)


def _without_calls(messages: list[Message]) -> list[Message]:
    return [{**message, "toolCalls": None} for message in messages]
