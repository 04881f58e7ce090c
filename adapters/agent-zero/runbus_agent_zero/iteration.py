"""One call of the model, as it streams: its reasoning, and then a request for a tool or prose.

A request is one JSON object. Since version 2, a model may also answer in prose, and Agent Zero
writes a native function call as a request behind whatever prose came before it.
"""

import re

from runbus import Hooks

from .masking import MaskedStream, Masker
from .reader import Piece, Reader

ANSWER_TOOL = "response"
_MAX_STEP_CHARACTERS = 60
_ANSWER_PATHS = [(args, key) for args in ("tool_args", "args") for key in ("text", "message")]

_FENCE = r"(?:`{1,3}\w*\s*)?"
_OPENING = re.compile(rf"\s*{_FENCE}")
_REQUEST = re.compile(rf'{_FENCE}\{{\s*"(?:thoughts|headline|tool_name|tool_args)"')
_START_OF_A_REQUEST = re.compile(rf'{_FENCE}(?:\{{\s*(?:"\w*)?)?\Z')


class Iteration:
    def __init__(self, masker: Masker, hooks: Hooks[None]) -> None:
        self.allows_prose = False
        self.is_answered = False
        self._masker = masker
        self._hooks = hooks
        self._reasoning = MaskedStream(masker)
        self._reasoning_read = 0
        self._reply = ""
        self._prose = ""
        self._reader = Reader()
        self._thoughts = MaskedStream(masker)
        self._thought_break = ""
        self._headline = ""
        self._tool = ""
        self._tool_is_answer = False
        self._answer = MaskedStream(masker)
        # This text is the answer if the tool, whose name may come later, is the answer tool.
        self._possible_answer: list[Piece] = []
        self._is_answering = False

    def reasoning_grew(self, so_far: str) -> None:
        self._emit_reasoning(self._reasoning.feed(so_far[self._reasoning_read :]))
        self._reasoning_read = len(so_far)
        self._thought_break = "\n\n"

    def reply_grew(self, so_far: str) -> None:
        self._reply = so_far
        # Later versions close the object after each piece of commentary, and then open it again.
        self._read(so_far.rstrip('"]}') if self.allows_prose else so_far, is_whole=False)

    def reply_ended(self, whole: str) -> None:
        """Reads the rest, since 2.6 fires no stream hook for the piece that ends a request."""
        goes_on = whole.lstrip().startswith(self._reply.strip())
        self._read(whole if goes_on else self._reply, is_whole=True)

    def answer(self, text: str) -> None:
        """Completes what was streamed of the answer. Other prose stays a message of its own."""
        masked = self._masker.text(text)
        if not masked.startswith(self._masker.text(self._prose)):
            self._hooks.text_end()
        self._hooks.text_end(masked)
        self.is_answered = True

    def _read(self, reply: str, *, is_whole: bool) -> None:
        self._emit_reasoning(self._reasoning.feed("", last=True))
        first_character = _OPENING.sub("", reply, count=1)[:1]
        if self.allows_prose and first_character not in ("", "{"):
            self._read_prose(reply, is_whole=is_whole)
        else:
            self._read_request(reply)

    def _read_prose(self, reply: str, *, is_whole: bool) -> None:
        start = len(self._prose)
        request = _REQUEST.search(reply, start)
        withheld = request or (None if is_whole else _START_OF_A_REQUEST.search(reply, start))
        piece = reply[start : withheld.start() if withheld else None]
        self._prose += piece
        self._is_answering = True
        self._hooks.text(self._answer.feed(piece, last=is_whole))

    def _read_request(self, reply: str) -> None:
        for piece in self._reader.read(reply):
            self._read_piece(piece)
        if self._tool_is_answer and self._possible_answer:
            self._is_answering = True
            for piece in self._possible_answer:
                self._hooks.text(self._answer.feed(piece.text, last=piece.last))
            self._possible_answer.clear()

    def _read_piece(self, piece: Piece) -> None:
        if piece.path[0] == "thoughts":
            self._emit_reasoning(
                self._thoughts.feed(self._thought_break + piece.text, last=piece.last)
            )
            self._thought_break = "\n" if piece.last else ""
        elif piece.path == ("headline",):
            self._headline += piece.text
            if piece.last and self._headline.strip():
                self._hooks.step(self._masker.text(self._headline).strip()[:_MAX_STEP_CHARACTERS])
        elif piece.path in [("tool_name",), ("tool",)]:
            self._tool += piece.text
            self._tool_is_answer = piece.last and self._tool == ANSWER_TOOL
        elif piece.path in _ANSWER_PATHS:
            self._possible_answer.append(piece)

    def _emit_reasoning(self, text: str) -> None:
        # Once the answer has begun, reasoning is dropped, since it would close that message.
        if not self._is_answering:
            self._hooks.reasoning(text)
