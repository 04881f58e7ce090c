"""The judge of a thread passes a whole tree, and names each kind of damage."""

import json

import pytest

from .judge import Damage
from .test_judge import damage_in
from .tree import Tree, signature


def user(name, text="hello"):
    return {"id": name, "role": "user", "content": f"{signature('acme')} {text}"}


def assistant(name):
    return {"id": name, "role": "assistant", "content": "ab"}


def log_of(run, *events, outcome=None):
    ending = {"type": "RUN_FINISHED", "runId": run, **({"outcome": outcome} if outcome else {})}
    whole = [{"type": "RUN_STARTED", "runId": run}, *events, ending]
    return [json.dumps(event).encode() for event in whole]


def text(name):
    ids = {"messageId": name}
    pieces = [{"type": "TEXT_MESSAGE_CONTENT", **ids, "delta": piece} for piece in "ab"]
    return [{"type": "TEXT_MESSAGE_START", **ids}, *pieces, {"type": "TEXT_MESSAGE_END", **ids}]


U1, A1, U2, A2, A3 = user("u1"), assistant("a1"), user("u2"), assistant("a2"), assistant("a3")
EDITED = user("u2", "edited")
FOREIGN = {**A2, "content": signature("globex")}
# By number: each node's parent and message.
NODES = {1: (None, U1), 2: (1, A1), 3: (2, U2), 4: (3, A2), 5: (2, EDITED), 6: (5, A3)}
QUESTION = {"type": "interrupt", "interrupts": [{"id": "q"}]}
FAILED_AT_ONCE = [b'{"type":"RUN_STARTED"}', b'{"type":"RUN_ERROR"}']


def edited_thread():
    """Two turns, and then an edit of the second that keeps its id."""
    tree = Tree("acme", "t")
    tree.add("r1", [U1], log_of("r1", *text("a1")), None)
    tree.add("r2", [U1, A1, U2], log_of("r2", *text("a2")), None)
    tree.add("r3", [U1, A1, EDITED], log_of("r3", *text("a3")), None)
    return tree


def listed(changes):
    nodes = {**NODES, **changes}.items()
    return [{"node": at, "parent": node[0], "message": node[1]} for at, node in nodes if node]


def asking_thread():
    tree = Tree("acme", "t")
    tree.add("r1", [U1], log_of("r1", *text("a1"), outcome=QUESTION), None)
    return tree


def test_a_whole_tree_passes():
    tree = edited_thread()
    tree.check_nodes(listed({}), head=6)
    tree.check_current([U1, A1, EDITED, A3], [])
    assert tree.other_branches() == [[U1, A1, U2, A2]]
    assert [exchange.begins_branch for exchange in tree.exchanges] == [False, False, True]


@pytest.mark.parametrize(
    ("changes", "head", "damage"),
    [
        pytest.param({4: None}, 6, Damage.LOSS, id="an old branch lacks its answer"),
        pytest.param({3: None, 4: (5, A2)}, 6, Damage.LOSS, id="an edit replaced its message"),
        pytest.param({7: (3, A2)}, 6, Damage.DOUBLE, id="a message is there twice"),
        pytest.param({7: (6, user("old"))}, 6, Damage.DOUBLE, id="a deleted message is back"),
        pytest.param({4: (3, {**A2, "content": "a"})}, 6, Damage.CHANGE, id="one is cut short"),
        pytest.param({4: (5, A2)}, 6, Damage.CHANGE, id="one has another parent"),
        pytest.param({1: (9, U1)}, 6, Damage.CHANGE, id="the root has a parent that is gone"),
        pytest.param({}, 4, Damage.CHANGE, id="the head is on the old branch"),
        pytest.param({4: (3, FOREIGN)}, 6, Damage.LEAK, id="one is another tenant's"),
    ],
)
def test_a_damaged_tree_is_named(changes, head, damage):
    assert damage_in(edited_thread().check_nodes, listed(changes), head) == damage


@pytest.mark.parametrize(
    ("messages", "damage"),
    [
        ([U1, A1, EDITED], Damage.LOSS),
        ([U1, A1, U2, A2], Damage.CHANGE),
        ([U1, A1, EDITED, A3, A3], Damage.CHANGE),
        ([U1, A1, EDITED, FOREIGN], Damage.LEAK),
    ],
)
def test_a_page_and_an_agent_must_get_the_current_path(messages, damage):
    tree = edited_thread()
    given = {"runbus": {"tenant": "acme"}, "messages": messages}
    assert damage_in(tree.check_current, messages, []) == damage
    assert damage_in(tree.check_input, given, tree.path) == damage


def test_an_agent_may_get_a_result_for_a_call_that_was_cut_off_but_not_another_tenant():
    tree = edited_thread()
    added = {"id": "x", "role": "tool", "content": "This call was cut off and has no result."}
    given = {"runbus": {"tenant": "acme"}, "messages": [U1, A1, added, U2]}
    tree.check_input(given, [U1, A1, U2])
    given["runbus"] = {"tenant": "globex"}
    assert damage_in(tree.check_input, given, [U1, A1, U2]) == Damage.LEAK


def test_a_tool_call_is_part_of_its_message():
    call = [
        {"type": "TOOL_CALL_START", "toolCallId": "c", "toolCallName": "f"},
        {"type": "TOOL_CALL_ARGS", "toolCallId": "c", "delta": "{}"},
    ]
    result = {"role": "tool", "toolCallId": "c", "content": "4"}
    events = [*text("a1"), *call, {"type": "TOOL_CALL_RESULT", "messageId": "t", **result}]
    tree = Tree("acme", "t")
    tree.add("r1", [U1], log_of("r1", *events), None)
    calls = [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    tree.check_current([U1, {**A1, "toolCalls": calls}, {"id": "t", **result}], [])
    assert damage_in(tree.check_current, [U1, A1, {"id": "t", **result}], []) == Damage.CHANGE


def test_a_question_must_be_pending_until_it_is_answered_and_no_longer():
    tree = asking_thread()
    tree.check_current(tree.path, [{"id": "q"}])
    assert damage_in(tree.check_current, tree.path, []) == Damage.LOSS
    tree.add("r2", tree.path, log_of("r2", *text("a2")), "q")
    tree.check_current(tree.path, [])
    assert damage_in(tree.check_current, tree.path, [{"id": "q"}]) == Damage.LOSS


def test_an_answer_whose_run_failed_at_once_is_not_used():
    tree = asking_thread()
    tree.add("r2", tree.path, FAILED_AT_ONCE, "q")
    tree.check_current(tree.path, [{"id": "q"}])
    assert tree.question == "q"
