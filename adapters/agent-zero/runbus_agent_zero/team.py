"""The agents that work for one run: the chat's own, its subordinates, and their parallel jobs.

Neither a context nor a number tells whose an agent is. A subordinate shares its superior's context
up to 2.6 and has its own later, and in 2.6 the agent of every job is number 0. So a subordinate is
known by its superior, and a job by the list that Agent Zero keeps in the context that started it.
"""

from dataclasses import dataclass
from typing import Any

from agent import Agent, AgentContext

from .output import new_id
from .translator import Subagent, Translator

_JOBS = "_parallel_jobs"

# Agent Zero's `ParallelJob`, which 1.7 does not have.
Job = Any


@dataclass(eq=False)
class _Member:
    """A subordinate, whose superior waits for it, or a job, which goes on by itself."""

    subagent: Subagent
    depth: int
    subordinate: Agent | None = None
    superior: Translator | None = None
    job: Job = None

    @property
    def agent(self) -> Agent | None:
        """A job has no agent until it has made its context."""
        if not self.job:
            return self.subordinate
        context = AgentContext.get(self.job.worker_context_id)
        return context.agent0 if context else None


class Team:
    def __init__(self, context: AgentContext, translator: Translator) -> None:
        self._context = context
        self._translator = translator
        # The subagents that are at work, oldest first.
        self._members: list[_Member] = []
        self._known_jobs: set[str] = set()

    def translator_of(self, agent: Agent) -> Translator | None:
        """Notes that `agent` is acting. Returns nothing if it does not work for this run."""
        self.follow_jobs()
        translator, _ = self._find(agent)
        if translator:
            self._drop_subordinates_of(translator)
        return translator

    def agent_returned(self, agent: Agent, result: str | None) -> None:
        """Ends the agent's subagent, if it is one. With no `result`, it has failed."""
        for member in [member for member in self._members if member.agent is agent]:
            if result is not None:
                member.subagent.task_ended(result)
            self._end(member, result)

    def task_ended(self, result: str) -> None:
        self.follow_jobs()
        self._drop_subordinates_of(self._translator)
        self._translator.task_ended(result)

    def follow_jobs(self) -> None:
        """Starts and ends the subagents of jobs, since no hook tells of either."""
        # Of the agents that share a context, the newest is the one at work.
        for member in self._members[::-1]:
            self._add_jobs(member.agent, member.subagent, member.depth)
        self._add_jobs(self._context.agent0, self._translator, 0)
        for member in self._members[::-1]:
            if member.job and not _is_running(member.job):
                succeeded = member.job.state == "success"
                self._end(member, str(member.job.result or "") if succeeded else None)

    def suspend(self) -> None:
        """Ends the run's subagents. Their jobs go on, and the thread's next run takes them up."""
        while self._members:
            self._members.pop().subagent.suspend()

    def stop(self) -> None:
        """Stops every agent. Agent Zero itself would let the jobs of a stopped chat go on."""
        self.follow_jobs()
        self._context.kill_process()
        for member in self._members:
            if member.job and member.job.deferred_task:
                member.job.deferred_task.kill()
            elif member.subordinate:
                member.subordinate.context.kill_process()

    def _find(self, agent: Agent) -> tuple[Translator | None, int]:
        """Returns an agent's translator and its depth. A new subordinate joins the team."""
        if agent is self._context.agent0:
            return self._translator, 0
        for member in self._members:
            if member.agent is agent:
                return member.subagent, member.depth
        superior_agent = agent.get_data(Agent.DATA_NAME_SUPERIOR)
        superior, depth = self._find(superior_agent) if superior_agent else (None, 0)
        if not (superior and superior.can_delegate):
            return None, 0
        subagent = superior.start_subagent(f"Agent {depth + 1}", new_id())
        self._members.append(_Member(subagent, depth + 1, subordinate=agent, superior=superior))
        return subagent, depth + 1

    def _add_jobs(self, agent: Agent | None, parent: Translator, depth: int) -> None:
        jobs = agent.context.data.get(_JOBS, {}) if agent else {}
        # This is a copy, since a job on another OS thread may be adding jobs of its own.
        for job in list(jobs.values()):
            if job.id in self._known_jobs or not _is_running(job):
                continue
            self._known_jobs.add(job.id)
            name = job.tool_name
            if job.kind == "subordinate":
                name = str(job.tool_args.get("name") or f"Agent {depth + 1}")
            member = _Member(parent.start_subagent(name, job.id), depth + 1, job=job)
            self._members.append(member)
            self._add_jobs(member.agent, member.subagent, member.depth)

    def _drop_subordinates_of(self, superior: Translator) -> None:
        """A superior that goes on or ends is no longer waiting, so its subordinate was cut off."""
        for member in [member for member in self._members if member.superior is superior]:
            self._end(member, None)

    def _end(self, member: _Member, result: str | None) -> None:
        self._drop_subordinates_of(member.subagent)
        self._members.remove(member)
        if result is None:
            member.subagent.fail()
        else:
            member.subagent.finish(result)


def _is_running(job: Job) -> bool:
    """A job that is killed keeps its state until it has unwound, so its task is asked too."""
    has_ended = job.deferred_task and job.deferred_task.is_ready()
    return job.state in ("pending", "running") and not has_ended
