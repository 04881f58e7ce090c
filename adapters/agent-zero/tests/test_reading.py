"""The reader, the masker and the translator, with text that comes in any pieces."""

import json
import random

import pytest
from runbus_agent_zero.masking import MaskedStream, Masker
from runbus_agent_zero.reader import Reader
from runbus_agent_zero.translator import MAX_RESULT_CHARACTERS, Translator

AWKWARD = ['"', "\\", "\n", "é", "🎉", "{", "}", "[", ",", ":", "u", "0", " ", "\\u", "text"]
SECRETS = {"long": "abab-🎉-key", "short": "abab", "other": "b-🎉-k", "tiny": "ab"}


def growing(text, rng):
    end = 0
    while end < len(text):
        end += rng.choice([1, 1, 2, 5, 20])
        yield text[:end]


def hooks_of(translator, hook):
    return [item for item in translator.take() if item["hook"] == hook]


@pytest.mark.parametrize("seed", range(3))
def test_the_answer_streams_as_the_final_text_however_it_is_cut(seed):
    rng = random.Random(seed)
    for _ in range(200):
        text = "".join(rng.choices([*AWKWARD, "abab-🎉-key", "abab"], k=rng.randrange(30)))
        members = [
            ("thoughts", ["text", {"text": "no"}]),
            ("headline", "".join(rng.choices(AWKWARD, k=3))),
            ("tool_name", "response"),
            ("tool_args", {"other": {"text": "no"}, "text": text, "list": [1, "no"]}),
        ]
        rng.shuffle(members)
        request = json.dumps(dict(members), ensure_ascii=rng.random() < 0.5)
        translator = Translator(Masker(SECRETS))
        for so_far in growing(f"```json\n{request}", rng):
            translator.request_grew(0, so_far)
        translator.request_grew(0, request)
        translator.tool_finished(0, "response", text)
        items = translator.take()
        streamed = "".join(item["delta"] for item in items if item["hook"] == "text")
        assert streamed == items[-1]["text"] == Masker(SECRETS).text(text), request
        hooks = [item["hook"] for item in items]
        assert "text" not in hooks or "reasoning" not in hooks[hooks.index("text") :]


def test_the_reader_takes_anything():
    rng = random.Random(1)
    for _ in range(2000):
        reader = Reader()
        text = "".join(rng.choices([*AWKWARD, "]"], k=30))
        pieces = [piece for so_far in growing(text, rng) for piece in reader.read(so_far)]
        assert "".join(it.text for it in pieces) == "".join(it.text for it in Reader().read(text))


def test_a_masked_stream_equals_the_masked_whole():
    rng = random.Random(2)
    masker = Masker(SECRETS)
    for _ in range(3000):
        pieces = rng.choices(["a", "b", "ab", "-", "\ud83c", "\udf89", "🎉", "-k", "ey"], k=20)
        stream = MaskedStream(masker)
        streamed = "".join(map(stream.feed, pieces)) + stream.feed("", last=True)
        assert streamed == masker.text("".join(pieces)), ascii(pieces)
        assert "abab" not in streamed


def test_secrets_are_masked_at_any_depth_and_of_any_type():
    masked = Masker({"pin": "4242", "tiny": "a"}).value({"a": [4242, {"x4242": "a"}], "b": 1})
    assert masked == {"a": ["§§secret(PIN)", {"x§§secret(PIN)": "a"}], "b": 1}


def test_another_tools_text_is_not_the_answer():
    translator = Translator(Masker({}))
    for so_far in growing('{"tool_args":{"text":"x"},"tool_name":"responses"}', random.Random(3)):
        translator.request_grew(0, so_far)
    assert hooks_of(translator, "text") == []


def test_a_call_that_never_ends_is_answered_and_its_subordinate_has_failed():
    translator = Translator(Masker({}))
    translator.tool_started(0, "call_subordinate", {}, is_frontends=False)
    translator.tool_started(1, "search", {}, is_frontends=False)
    translator.iteration_started(0)
    outer, _, inner, inner_result, end, outer_result, *_ = translator.take()
    assert (inner_result["id"], outer_result["id"]) == (inner["id"], outer["id"])
    assert end == {"hook": "subagent_end", "error": "The subordinate did not finish"}


def test_a_frontend_never_sees_a_call_that_steering_dropped():
    translator = Translator(Masker({}))
    translator.tool_started(0, "unlock_door", {}, is_frontends=True)
    translator.iteration_started(0)
    translator.tool_started(0, "response", {}, is_frontends=False)
    translator.tool_finished(0, "response", "As you wish.")
    assert hooks_of(translator, "tool_call") == []


def test_the_tasks_result_is_the_answer_when_no_tool_gave_one():
    translator = Translator(Masker(SECRETS))
    translator.iteration_started(0)
    translator.task_ended("Plain abab")
    assert translator.take()[-1] == {"hook": "text_end", "text": "Plain §§secret(SHORT)"}


def test_a_long_result_is_masked_before_it_is_cut():
    translator = Translator(Masker({"key": "hunter2-hunter2"}))
    translator.tool_started(0, "read", {}, is_frontends=False)
    translator.tool_finished(0, "read", "hunter2-hunter2" * 100_000 + "the end")
    [result] = hooks_of(translator, "tool_result")
    assert len(result["content"]) < MAX_RESULT_CHARACTERS + 50
    assert "hun" not in result["content"] and result["content"].endswith("the end")
