"""The reader, the masker and the translator, with text that comes in any pieces."""

import json
import random
from collections import deque

import pytest
from runbus_agent_zero.masking import MaskedStream, Masker
from runbus_agent_zero.output import Output
from runbus_agent_zero.reader import Reader
from runbus_agent_zero.translator import MAX_RESULT_CHARACTERS, Translator

AWKWARD = ['"', "\\", "\n", "é", "🎉", "{", "}", "[", ",", ":", "u", "0", " ", "\\u", "text"]
SECRETS = {"long": "abab-🎉-key", "short": "abab", "other": "b-🎉-k", "tiny": "ab"}


def growing(text, rng):
    end = 0
    while end < len(text):
        end += rng.choice([1, 1, 2, 5, 20])
        yield text[:end]


def translating(secrets=SECRETS, *, allows_prose=False):
    """Gives a translator, and the queue that it fills."""
    items = deque()
    translator = Translator(Masker(secrets), Output(items))
    translator.iteration.allows_prose = allows_prose
    return translator, items


def only(hook, items):
    return [item for item in items if item.get("hook", item.get("type")) == hook]


def joined(hook, items):
    return "".join(item["delta"] for item in only(hook, items))


def answer(translator, text):
    translator.tool_started("response", {"text": text}, is_frontends=False)
    translator.tool_finished("response", text, ends_loop=True)


@pytest.mark.parametrize("allows_prose", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_answer_streams_as_the_final_text_however_it_is_cut(seed, allows_prose):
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
        translator, items = translating(allows_prose=allows_prose)
        for so_far in growing(f"```json\n{request}", rng):
            translator.iteration.reply_grew(so_far)
        translator.iteration.reply_grew(request)
        if allows_prose:
            translator.iteration.reply_ended(request)
        answer(translator, text)
        assert joined("text", items) == items[-1]["text"] == Masker(SECRETS).text(text), request
        hooks = [item["hook"] for item in items]
        assert "text" not in hooks or "reasoning" not in hooks[hooks.index("text") :]


@pytest.mark.parametrize(
    "request_",
    ["", '{"tool_name": "wait", "tool_args": {"text": "no"}}', '```json\n{\n "thoughts": []}\n```'],
)
def test_prose_streams_without_the_request_behind_it_however_it_is_cut(request_):
    rng = random.Random(4)
    for _ in range(500):
        middle = "".join(rng.choices([*AWKWARD, "`", "abab-🎉-key", "abab"], k=rng.randrange(30)))
        prose = f"So {middle}" + ("." if request_ else "")
        translator, items = translating(allows_prose=True)
        for so_far in growing(prose + request_, rng):
            translator.iteration.reply_grew(so_far)
        assert joined("text", items).startswith("So")
        translator.iteration.reply_ended(prose + request_)
        assert joined("text", items) == Masker(SECRETS).text(prose), prose


def test_prose_is_not_shown_where_agent_zero_would_ask_again():
    translator, items = translating()
    translator.iteration.reply_grew("Sure, I can do that.")
    assert not items


def test_prose_before_an_answer_is_a_message_of_its_own():
    translator, items = translating(allows_prose=True)
    translator.iteration.reply_ended('Here goes.{"tool_name": "response", "tool_args": {}}')
    answer(translator, "Seven.")
    assert list(items) == [
        {"hook": "text", "delta": "Here goes."},
        {"hook": "text_end"},
        {"hook": "text_end", "text": "Seven."},
    ]


def test_prose_that_agent_zero_masks_and_hands_to_the_answer_tool_is_shown_once():
    translator, items = translating(allows_prose=True)
    translator.iteration.reply_ended("It is abab.")
    answer(translator, "It is §§secret(SHORT).")
    assert list(items) == [
        {"hook": "text", "delta": "It is §§secret(SHORT)."},
        {"hook": "text_end", "text": "It is §§secret(SHORT)."},
    ]


def test_a_request_that_comes_in_one_piece_still_gives_its_thoughts():
    translator, items = translating(allows_prose=True)
    translator.iteration.reply_ended('{"thoughts": ["Easy."], "headline": "Adding"}')
    assert (joined("reasoning", items), only("step", items)[0]["name"]) == ("Easy.", "Adding")


def test_commentary_that_is_closed_after_each_piece_is_read_to_its_end():
    translator, items = translating(allows_prose=True)
    call = ',"tool_name":"response","tool_args":{"text":"Seven."}'
    for reply in ['{"thoughts": ["Let"]}', '{"thoughts": ["Let me see."]}']:
        translator.iteration.reply_grew(reply)
    translator.iteration.reply_grew('{"thoughts": ["Let me see."]' + call)
    translator.iteration.reply_ended("Let me see." + call)
    assert (joined("reasoning", items), joined("text", items)) == ("Let me see.", "Seven.")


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


def test_a_secret_is_masked_where_it_is_quoted_as_json():
    secret = 'pass"word\\1'
    assert Masker({"key": secret}).text(json.dumps([secret])) == '["§§secret(KEY)"]'


def test_another_tools_text_is_not_the_answer():
    translator, items = translating()
    for so_far in growing('{"tool_args":{"text":"x"},"tool_name":"responses"}', random.Random(3)):
        translator.iteration.reply_grew(so_far)
    assert only("text", items) == []


def test_a_call_that_never_ends_is_answered():
    translator, items = translating()
    translator.tool_started("call_subordinate", {}, is_frontends=False)
    subagent = translator.start_subagent("Agent 1", "s")
    subagent.tool_started("search", {}, is_frontends=False)
    subagent.fail()
    translator.iteration_started()
    outer, started, inner, _, _, inner_result, end, outer_result, *_ = items
    assert started["parentToolCallId"] == outer_result["id"] == outer["id"]
    assert inner_result["toolCallId"] == inner["toolCallId"]
    assert (end["type"], end["subagentRunId"]) == ("SUBAGENT_ERROR", "s")


def test_a_subagents_answer_that_differs_from_its_stream_follows_it():
    translator, items = translating()
    subagent = translator.start_subagent("Agent 1", "s")
    subagent.iteration.reply_grew('{"tool_name": "response", "tool_args": {"text": "Six')
    answer(subagent, "Seven")
    wrong, right = only("TEXT_MESSAGE_CONTENT", items)
    assert (wrong["delta"], right["delta"]) == ("Six", "Seven")
    assert wrong["messageId"] != right["messageId"]


def test_a_frontend_never_sees_a_call_that_steering_dropped():
    translator, items = translating()
    translator.tool_started("unlock_door", {}, is_frontends=True)
    translator.iteration_started()
    answer(translator, "As you wish.")
    assert only("tool_call", items) == []


def test_the_tasks_result_is_the_answer_when_no_tool_gave_one():
    translator, items = translating()
    translator.iteration_started()
    translator.task_ended("Plain abab")
    assert items[-1] == {"hook": "text_end", "text": "Plain §§secret(SHORT)"}


def test_an_answer_stands_although_a_goal_keeps_the_agent_at_work():
    translator, items = translating()
    translator.tool_started("response", {"text": "First try."}, is_frontends=False)
    translator.tool_finished("response", "Go on with the goal.", ends_loop=False)
    assert list(items) == [{"hook": "text_end", "text": "First try."}]


def test_a_long_result_is_masked_before_it_is_cut():
    translator, items = translating({"key": "hunter2-hunter2"})
    translator.tool_started("read", {}, is_frontends=False)
    translator.tool_finished("read", "hunter2-hunter2" * 100_000 + "the end", ends_loop=False)
    [result] = only("tool_result", items)
    assert len(result["content"]) < MAX_RESULT_CHARACTERS + 50
    assert "hun" not in result["content"] and result["content"].endswith("the end")
