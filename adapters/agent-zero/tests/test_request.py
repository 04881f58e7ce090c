"""What a context is told of a run's input."""

import re
from pathlib import Path

import pytest
from runbus_agent_zero import request
from runbus_agent_zero.frontend_tools import FrontendTools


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
    subagents = message("3", "assistant", "An aside", subagentRunId="s")
    [recap] = request.recap([*EARLIER, subagents, message("4", "user", "New")])
    assert recap.splitlines()[1:] == ["user: Hi", "assistant: Hello"]


def test_the_system_prompt_gets_the_apps_words():
    input = {
        "messages": [message("0", "system", "Be kind"), *EARLIER],
        "context": [{"description": "language", "value": "no"}],
        "state": {"lit": True},
    }
    [facts] = request.instructions(input)
    assert facts.splitlines()[1:] == ["Be kind", "language: no", 'The app\'s state: {"lit": true}']


def test_the_system_prompt_gets_the_apps_tools_but_no_other_answer_tool():
    tools = [{"name": name, "description": "Does it"} for name in ["light", "response"]]
    [prompt] = FrontendTools(tools).prompt()
    assert "### light\nDoes it" in prompt and "response" not in prompt
    assert FrontendTools([]).prompt() == []


def test_any_tool_gets_a_name_that_a_provider_takes_and_its_own_name_back():
    names = ["a_b", "a.b", "a:b", "a b", "å\ud83c", "x" * 70, "x" * 71]
    tools = FrontendTools({"name": name} for name in names)
    offered = [function["name"] for function in tools.functions()]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in offered)
    assert [tools.call(name, {})[0] for name in offered] == names
    assert offered[0] == "a_b" and all(name in tools for name in names)


@pytest.mark.parametrize(
    ("properties", "expected"),
    [(["method"], {"method": "GET"}), (["method", "action"], {"method": "GET", "action": "GET"})],
)
def test_a_frontend_gets_no_argument_that_agent_zero_added(properties, expected):
    parameters = {"properties": {name: {} for name in properties}}
    tools = FrontendTools([{"name": "fetch", "parameters": parameters}])
    assert tools.call("fetch", {"method": "GET", "action": "GET"}) == ("fetch", expected)
