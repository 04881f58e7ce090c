"""One user's thread: turn after turn, with the history that a chat page would post."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from random import Random

from .driver import Driver
from .follower import Follower
from .judge import Damage
from .messages import Message, apply
from .node import Node
from .script import Address, Kind, thread_path
from .tree import Tree, signature
from .turn import Turn
from .waiting import deadline, until

AGENTS = {Kind.UPSTREAM: 5, Kind.WORKER: 4, Kind.STDIO: 1}
ANSWER_CHANCE = 0.85
CANCEL_CHANCE = 0.08
# A pasted document, which makes every later input of its branch large.
PASTE = "pasted words " * 5_000
PASTE_CHANCE = 0.01


class Conversation:
    def __init__(
        self, driver: Driver, tenant: str, thread: str, numbers: Iterator[int], random: Random
    ) -> None:
        """`numbers` go into ids, which must differ from those of a deleted thread of this name."""
        self.tree = Tree(tenant, thread)
        self._driver = driver
        self._balancer = driver.balancer
        self._counts = driver.stats.counts
        self._numbers = numbers
        self._random = random
        self._turns: list[Turn] = []
        leaving = Random(random.random())
        self._followers = [Follower(self._balancer, self.tree, how) for how in (None, leaving)]
        self._following: list[asyncio.Task[None]] = []

    @contextlib.asynccontextmanager
    async def followed(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as tasks:
            self._following = [tasks.create_task(each.follow()) for each in self._followers]
            yield
            await self._await_followers()
            for task in self._following:
                task.cancel()
        self._counts["Followers resumed"] += sum(each.resumptions for each in self._followers)

    @property
    def may_be_deleted(self) -> bool:
        return not any(turn.may_start_again for turn in self._turns)

    async def go_on(self) -> None:
        """Does one of the things that a user or a service does to a thread."""
        if not self.tree.path:
            await self._say()
        elif self.tree.question and self._random.random() < ANSWER_CHANCE:
            await self._approve()
        else:
            moves = {
                self._say: 12,
                self._regenerate: 2,
                self._edit: 2,
                self._switch_branch: 1,
                self._publish: 2,
                self._talk_over: 1,
            }
            await self._random.choices(list(moves), list(moves.values()))[0]()

    async def finish(self) -> None:
        """A thread is not left on a failure, so that each one is shown to be able to go on."""
        while self.tree.exchanges[-1].events[-1]["type"] == "RUN_ERROR":
            await self._say()

    @contextlib.asynccontextmanager
    async def talking_over(self, at: Node, then_at: Node) -> AsyncIterator[None]:
        """Holds an answer open during the block. Then the user sends the next message over it."""
        first = self._new_turn([*self.tree.path, self._new_message()], Kind.UPSTREAM, at)
        first.will_be_cancelled = first.is_superseded = True
        history = first.history
        driving = self._driver.drive(first)
        await until(
            f"run {first.name} to fall silent",
            lambda: (
                driving.done()
                or (first.awaits_cancel.is_set() and len(history.shown) >= history.offered)
            ),
        )
        yield
        base = [*apply(first.base, map(json.loads, history.shown)), self._new_message()]
        history.allowed_endings.add("cancelled")
        second = self._new_turn(base, Kind.UPSTREAM, then_at)
        await asyncio.gather(driving, self._driver.drive(second))
        await self._judge(first, second)

    async def delete(self) -> bool:
        """Returns whether the id is safe to use again, as no request to delete it is under way."""
        await self._await_followers()
        for follower in self._followers:
            follower.expects_deletion = True
        attempts = await self._driver.delete(self.tree.tenant, self.tree.thread)
        async with deadline(f"the followers of the deleted {self.tree.thread} to be let go"):
            await asyncio.gather(*self._following)
        return attempts == 1

    async def check(self) -> None:
        """Reads the thread from the hub, and has it judged."""
        tree = self.tree
        path = thread_path(tree.thread)
        subject = f"thread {tree.thread} of {tree.tenant}"
        async with deadline(subject):
            nodes = []
            query: str | None = ""
            while query is not None:
                answer = await self._balancer.ask(
                    "GET", f"{path}/nodes?limit=100{query}", tree.tenant
                )
                page = answer.expect(200, subject)
                nodes += page["nodes"]
                query = f"&after={page['nextAfter']}" if page["nextAfter"] else None
            tree.check_nodes(nodes, page["head"])
            current = (await self._balancer.ask("GET", path, tree.tenant)).expect(200, subject)
            tree.check_current(current["messages"], current["interrupts"])

    async def _say(self) -> None:
        await self._ask_agent([*self.tree.path, self._new_message()])

    async def _regenerate(self) -> None:
        await self._ask_agent(self.tree.path[: self._a_message_of_the_user() + 1])

    async def _edit(self) -> None:
        """Some pages keep an edited message's id. One that is first must, or it is no edit."""
        at = self._a_message_of_the_user()
        edited = self._new_message()
        if at == 0 or self._random.random() < 0.5:
            edited["id"] = self.tree.path[at]["id"]
        await self._ask_agent([*self.tree.path[:at], edited])

    async def _switch_branch(self) -> None:
        path = self._random.choice(self.tree.other_branches() or [self.tree.path])
        await self._ask_agent([*path, self._new_message()])

    async def _approve(self) -> None:
        """Only the agent that asked takes the answer."""
        asker = self._turns[-1]
        node = asker.first_node if asker.kind == Kind.WORKER else await self._balancer.pick()
        await self._take(self._new_turn(self.tree.path, asker.kind, node, self.tree.question))
        self._counts["Questions answered"] += 1

    async def _publish(self) -> None:
        await self._take(self._new_turn(self.tree.path, Kind.EVENTS, await self._balancer.pick()))

    async def _talk_over(self) -> None:
        async with self.talking_over(await self._balancer.pick(), await self._balancer.pick()):
            pass

    async def _ask_agent(self, base: list[Message]) -> None:
        [kind] = self._random.choices(list(AGENTS), list(AGENTS.values()))
        await self._take(self._new_turn(base, kind, await self._balancer.pick()))

    async def _take(self, turn: Turn) -> None:
        turn.will_be_cancelled = self._random.random() < CANCEL_CHANCE
        await self._driver.drive(turn)
        await self._judge(turn)

    async def _judge(self, *turns: Turn) -> None:
        for turn in turns:
            for given in turn.inputs:
                self.tree.check_input(given, turn.base)
            turn.inputs.clear()
            self.tree.add(turn.address.run, turn.base, turn.history.shown, turn.answer)
            self._counts["Turns of conversations"] += 1
            self._counts["Turns that began a branch"] += self.tree.exchanges[-1].begins_branch
        await self.check()
        for follower in self._followers:
            follower.following.judge()

    async def _await_followers(self) -> None:
        expected = f"the followers of {self.tree.thread} of {self.tree.tenant} to catch up"
        await until(
            expected, lambda: all(each.following.judge() for each in self._followers), Damage.GAP
        )

    def _new_turn(
        self, base: list[Message], kind: Kind, node: Node, answer: str | None = None
    ) -> Turn:
        address = Address(self.tree.tenant, self.tree.thread, f"turn-{next(self._numbers)}")
        self._turns.append(Turn(address, kind, Random(self._random.random()), node, base, answer))
        return self._turns[-1]

    def _new_message(self) -> Message:
        name = f"user-{next(self._numbers)}"
        paste = PASTE if self._random.random() < PASTE_CHANCE else ""
        content = f"{signature(self.tree.tenant)} says {name}. {paste}"
        return {"id": name, "role": "user", "content": content}

    def _a_message_of_the_user(self) -> int:
        """It is mostly a recent one, so that paths grow long."""
        places = [at for at, message in enumerate(self.tree.path) if message["role"] == "user"]
        return self._random.choice(places if self._random.random() < 0.1 else places[-2:])
