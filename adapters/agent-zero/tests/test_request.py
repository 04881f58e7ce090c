"""What a context is told of a run's input."""

import re
from pathlib import Path

import pytest
from runbus_agent_zero import request


def message(id, role, content="", **rest):
    return {"id": id, "role": role, "content": content, **rest}


EARLIER = [message("1", "user", "Hi"), message("2", "assistant", "Hello")]


def test_a_context_id_is_a_safe_name_for_one_callers_thread():
    callers = [{"tenant": "a"}, {"tenant": "b"}, {"tenant": "a", "user": "ada"}]
    ids = {request.context_id({"threadId": "../x\ud83c", "runbus": it}) for it in callers}
    assert len(ids) == 3 and all(re.fullmatch(r"runbus-\w{32}", id) for id in ids)


@pytest.mark.parametrize(
    ("latest", "delivered", "expected"),
    [
        ([message("3", "user", "A"), message("4", "user", "B")], [], "A\n\nB"),
        ([message("3", "user", "Cancelled"), message("4", "user", "B")], ["3"], "B"),
        ([message("3", "user", "Again")], ["3"], "Again"),
        ([], [], "Hi"),
        ([message("3", "tool", "own", toolCallId="x"), message("4", "user", "B")], [], "B"),
        ([message("3", "tool", "on", toolCallId="c")], [], "Result of light: on"),
        (
            [message("3", "tool", toolCallId="c", error="no")],
            [],
            "Result of light: (it failed: no)",
        ),
    ],
)
def test_only_what_is_new_is_told(latest, delivered, expected, tmp_path):
    assert request.new_input(EARLIER + latest, delivered, {"c": "light"}, tmp_path).text == expected


def test_a_result_is_told_once_wherever_the_client_puts_it(tmp_path):
    thread = [*EARLIER, message("3", "tool", "on", toolCallId="c"), message("4", "assistant", "So")]
    first = request.new_input(thread, [], {"c": "light"}, tmp_path)
    thread[2]["id"] = "another"
    second = request.new_input(
        [*thread, message("5", "user", "B")], first.delivered, {"c": "light"}, tmp_path
    )
    assert (first.text, second.text) == ("Result of light: on", "B")


def test_inline_media_becomes_a_file_and_other_media_is_named(tmp_path):
    inline = {"type": "data", "value": "aGVs\r\nbG8=", "mimeType": "image/png"}
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "image", "source": inline},
        {"type": "document", "source": {"type": "url", "value": "https://example.com/a.pdf"}},
    ]
    new_input = request.new_input([message("1", "user", parts)], [], {}, tmp_path)
    assert new_input.text == "Look\n[document: https://example.com/a.pdf]"
    [file] = map(Path, new_input.attachments)
    assert (file.parent, file.suffix, file.read_bytes()) == (tmp_path, ".png", b"hello")

    inline["value"] = "not base64!"
    with pytest.raises(request.BadRequest, match="base64"):
        request.new_input([message("1", "user", parts)], [], {}, tmp_path)


def test_an_input_with_nothing_to_say_is_refused(tmp_path):
    with pytest.raises(request.BadRequest, match="no user message"):
        request.new_input([message("1", "system", "Be kind")], [], {}, tmp_path)


def test_a_new_context_gets_the_thread_so_far():
    assert request.recap(EARLIER[:1]) == []
    [recap] = request.recap([*EARLIER, message("3", "user", "New")])
    assert recap.splitlines()[1:] == ["user: Hi", "assistant: Hello"]


def test_the_system_prompt_gets_the_apps_words_and_tools():
    input = {
        "messages": [message("0", "system", "Be kind"), *EARLIER],
        "context": [{"description": "language", "value": "no"}],
        "state": {"lit": True},
        "tools": [{"name": name, "description": "Does it"} for name in ["light", "response"]],
    }
    facts, tools = request.instructions(input, with_tools=True)
    assert facts.splitlines()[1:] == ["Be kind", "language: no", 'The app\'s state: {"lit": true}']
    assert "### light\nDoes it" in tools and "response" not in tools
    assert request.instructions(input, with_tools=False) == [facts]
