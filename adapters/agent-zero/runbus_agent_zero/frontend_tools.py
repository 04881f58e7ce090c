"""A frontend's tools, as a model is told of them: in its prompt, and as native functions."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .iteration import ANSWER_TOOL

_PROMPT = """\
## Tools of the user's app
Call these like any other tool, but one at a time and never inside `parallel`. Each runs in the \
user's app, and its result is your next message.
For one that has no parameters, tool_args is {}."""
_LONGEST_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class FrontendTools:
    def __init__(self, tools: Iterable[Mapping[str, Any]]) -> None:
        self._tools = {_model_name(it["name"]): it for it in tools if it["name"] != ANSWER_TOOL}

    def __contains__(self, name: str) -> bool:
        return _model_name(name) in self._tools

    def prompt(self) -> list[str]:
        """A section for the system prompt, if there are any tools."""
        described = [
            f"### {function['name']}\n{function['description']}\n"
            f"args: {json.dumps(function['parameters'], ensure_ascii=False)}"
            for function in self.functions()
        ]
        return ["\n\n".join([_PROMPT, *described])] if described else []

    def functions(self) -> list[dict[str, Any]]:
        """The tools in the form of OpenAI's Responses API."""
        return [
            {
                "type": "function",
                "name": name,
                "description": tool.get("description", ""),
                "parameters": tool.get("parameters") or {},
                # Strict mode would make every optional parameter a required one.
                "strict": False,
            }
            for name, tool in self._tools.items()
        ]

    def call(self, name: str, args: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
        """Turns a model's call into the name and the arguments that the frontend knows."""
        tool = self._tools[_model_name(name)]
        parameters = (tool.get("parameters") or {}).get("properties", {})
        # Version 2 copies any argument `method` to `action`.
        if "action" not in parameters and args.get("action") == args.get("method"):
            args = {key: value for key, value in args.items() if key != "action"}
        return tool["name"], args


def _model_name(name: str) -> str:
    """Providers refuse other function names, and Agent Zero splits a name at a colon."""
    plain = _NOT_IN_A_NAME.sub("_", name)
    if plain == name and 0 < len(name) <= _LONGEST_NAME:
        return name
    suffix = f"_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"
    return plain[: _LONGEST_NAME - len(suffix)] + suffix
