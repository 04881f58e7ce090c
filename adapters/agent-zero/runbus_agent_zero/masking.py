"""Keeps Agent Zero's secrets out of what viewers see.

Agent Zero's own streaming filter lets a secret through when a piece ends within the secret's first
two characters. So this filter holds back the end of a piece whenever it could begin a secret.
"""

import json
import re
from collections.abc import Mapping

# This is Agent Zero's own threshold. A shorter value would be found in ordinary words.
_SHORTEST = 4


class Masker:
    """Replaces each secret with the placeholder that Agent Zero uses for it."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._placeholders = {
            spelling: f"§§secret({name.upper()})"
            for name, value in secrets.items()
            if len(value.strip()) >= _SHORTEST
            # The tool `parallel` quotes its jobs' results as JSON.
            for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1])
        }
        longest_first = sorted(self._placeholders, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._placeholders[found[0]], _whole(text))

    def value(self, value: object) -> object:
        """A masked copy of any JSON value."""
        if isinstance(value, dict):
            return {self.text(str(key)): self.value(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.value(each) for each in value]
        if isinstance(value, str) or self._pattern.search(str(value)):
            return self.text(str(value))
        return value

    def stable_length(self, text: str) -> int:
        """How much of `text` would be masked the same whatever came after it."""
        end = len(text) - ("\ud800" <= text[-1:] <= "\udbff")
        text = text[:end]
        for secret in self._placeholders:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
            while start != -1 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            end = end if start == -1 else min(end, start)
        spanning = (it.start() for it in self._pattern.finditer(text) if it.end() > end)
        return min(end, next(spanning, end))


class MaskedStream:
    """Masks text that comes in pieces, with the same result as if it had come whole."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._held = ""

    def feed(self, piece: str, *, last: bool = False) -> str:
        text = _pair(self._held + piece)
        end = len(text) if last else self._masker.stable_length(text)
        self._held = text[end:]
        return self._masker.text(text[:end])


def _pair(text: str) -> str:
    """Joins surrogate pairs, since Agent Zero leaves an escaped emoji as two surrogates."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _whole(text: str) -> str:
    """Joins surrogate pairs, and replaces any half that is left alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
