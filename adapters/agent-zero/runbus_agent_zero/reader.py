"""Reads the strings out of a JSON object while a model is still writing it.

It reads each character once, and never takes back what it has given. Text that is not JSON
gives nothing or nonsense, but no error, since Agent Zero's own lenient parser decides in the end.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_STRUCTURE = re.compile(r'["{}\[\],:]')
# This pattern stops at the closing quote, or at an escape that is not yet whole.
_CONTENT = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\(?!u[0-9a-fA-F]{0,3}\Z).)*+', re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


class Piece(NamedTuple):
    """Part of a string. `path` holds the keys that lead to it, with `None` for an array."""

    path: tuple[str | None, ...]
    text: str
    last: bool


class Reader:
    def __init__(self) -> None:
        self._read = 0
        self._path: list[str | None] = []
        self._in_string = False
        self._expects_key = False
        self._closed = False

    def read(self, so_far: str) -> Iterator[Piece]:
        """Yields what is new in `so_far`, which is all that the model has written."""
        # Positions count from the brace, since Agent Zero finally drops whatever came before it.
        start = so_far.find("{")
        while start != -1 and not self._closed:
            if not self._in_string:
                mark = _STRUCTURE.search(so_far, start + self._read)
                self._read = (mark.end() if mark else len(so_far)) - start
                if not mark:
                    return
                self._follow(mark[0])
                continue
            content = _CONTENT.match(so_far, start + self._read)
            assert content, "it matches the empty string too"
            last = so_far.startswith('"', content.end())
            self._read = content.end() + last - start
            self._in_string = not last
            text = _ESCAPE.sub(_unescape, content[0])
            if self._expects_key:
                self._path[-1] = f"{self._path[-1]}{text}"
            elif text or last:
                yield Piece(tuple(self._path), text, last)
            if not last:
                return

    def _follow(self, mark: str) -> None:
        if mark == '"':
            self._in_string = True
        elif mark == ":":
            self._expects_key = False
        elif mark in "}]":
            self._path.pop()
            self._expects_key = False
            self._closed = not self._path
        else:
            is_object = mark == "{" or (mark == "," and self._path.pop() is not None)
            self._path.append("" if is_object else None)
            self._expects_key = is_object


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
