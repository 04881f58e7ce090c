"""The description fits what a hub really takes and gives, and a wrong one would be noticed."""

import copy
from functools import reduce

import pytest
from description import Description, Mismatch


@pytest.fixture(scope="module")
def judged(document, exchanges):
    description = Description(document)
    mismatches = []
    for exchange in exchanges:
        try:
            description.check(exchange)
        except Mismatch as mismatch:
            mismatches.append(str(mismatch))
    return description, mismatches


def test_every_request_and_reply_is_as_described(judged):
    _, mismatches = judged
    assert not mismatches, "\n".join(mismatches)


def test_every_operation_has_given_each_of_its_successes(document, exchanges):
    described = {
        (name, int(status))
        for name, operation in Description(document).operations.items()
        for status in operation["responses"]
        if status < "400"
    }
    assert described - {(it.operation_id, it.status) for it in exchanges} == set()


def test_every_schema_has_matched_a_real_value(document, judged):
    description, _ = judged
    assert document["components"]["schemas"].keys() - description.matched == set()


SCHEMAS = ("components", "schemas")
GET_THREAD = ("paths", "/v1/threads/{threadId}", "get")
START_RUN = ("paths", "/agents/{agent}", "post")
REMOVED = object()


@pytest.mark.parametrize(
    ("operation", "place", "wrong", "complaint"),
    [
        ("getThread", (*SCHEMAS, "Thread", "properties", "head"), REMOVED, "'head' was unexpected"),
        ("getThread", (*SCHEMAS, "ToolCall", "properties", "id", "type"), "integer", "integer"),
        ("getThread", (*SCHEMAS, "Thread", "properties", "name", "format"), "date-time", "date"),
        ("getThread", (*GET_THREAD, "responses", "200"), REMOVED, "status 200"),
        ("getThread", (*GET_THREAD, "responses", "200", "content"), {}, "application/json"),
        ("getRun", (*SCHEMAS, "RunDetails", "required"), ["cost"], "'cost' is a required"),
        ("getRun", (*SCHEMAS, "RunDetails", "properties", "user", "type"), "string", "None"),
        ("getRun", (*SCHEMAS, "RunStatus", "enum"), ["finished"], "'failed' is not one of"),
        ("watchRun", (*SCHEMAS, "RunErrorEvent", "properties", "code"), REMOVED, "'code' was"),
        ("exportThread", (*SCHEMAS, "Finding", "properties", "seq"), REMOVED, "an item of"),
        ("startRun", (*SCHEMAS, "InputMessage", "required"), ["id"], "the request"),
        ("startRun", (*START_RUN, "responses", "200", "headers"), REMOVED, "content-location"),
        ("listThreads", ("paths", "/v1/threads", "get", "parameters"), [], "limit"),
    ],
)
def test_a_wrong_description_is_noticed(document, exchanges, operation, place, wrong, complaint):
    spoilt = copy.deepcopy(document)
    parent = reduce(dict.__getitem__, place[:-1], spoilt)
    if wrong is REMOVED:
        del parent[place[-1]]
    else:
        parent[place[-1]] = wrong
    description = Description(spoilt)
    with pytest.raises(Mismatch, match=complaint):
        for exchange in exchanges:
            if exchange.operation_id == operation:
                description.check(exchange)
