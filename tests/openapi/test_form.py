"""The description has the form that makes a generated client pleasant to use."""

import re
from collections import Counter

from description import Description, objects_in
from jsonschema import Draft202012Validator

# The only fields that may hold any JSON, or any object. An application or an agent chooses them.
FREE_FIELDS = {
    *("args", "content", "context", "custom", "customInterrupt", "customInterrupts", "event"),
    *("forwardedProps", "metadata", "parameters", "payload", "rawEvent", "responseSchema"),
    *("result", "snapshot", "state", "value"),
}


def operations(document):
    return [operation for methods in document["paths"].values() for operation in methods.values()]


def test_each_operation_has_its_own_id_and_a_listed_tag(document):
    ids = Counter(operation["operationId"] for operation in operations(document))
    assert [name for name, count in ids.items() if count > 1] == []
    tags = {tag for operation in operations(document) for tag in operation["tags"]}
    assert tags == {tag["name"] for tag in document["tags"]}


def test_each_schema_is_valid_and_has_a_name_of_its_own(document):
    for name, schema in document["components"]["schemas"].items():
        Draft202012Validator.check_schema(schema)
        # The second Rust type of a name gets a number after it.
        assert re.fullmatch("[A-Z][A-Za-z]+", name)


def test_no_schema_is_empty(document):
    for node in objects_in(document):
        parts = [*node.get("properties", {}).values(), *node.get("anyOf", [])]
        parts += [node[key] for key in ["schema", "items"] if key in node]
        assert all(part.keys() & {"type", "$ref", "anyOf", "oneOf"} for part in parts), node


def test_every_reference_leads_somewhere(document):
    description = Description(document)
    assert all(description.resolve(node) for node in objects_in(document) if "$ref" in node)


def is_free(schema):
    references = {node.get("$ref", "").rpartition("/")[2] for node in objects_in(schema)}
    return bool(references & {"JsonValue", "JsonObject"})


def test_only_what_an_application_chooses_is_free_form(document):
    free = {
        name
        for schema in objects_in(document["components"]["schemas"])
        for name, field in schema.get("properties", {}).items()
        if is_free(field) and "properties" not in field
    }
    assert free == FREE_FIELDS
    assert [it["operationId"] for it in operations(document) if is_free(it)] == ["getOpenapi"]


def test_a_patch_requires_nothing_and_has_no_defaults(document):
    description = Description(document)
    patches = [it for it in description.operations.values() if it["method"] == "PATCH"]
    assert patches
    for patch in patches:
        body = description.resolve(patch["requestBody"]["content"]["application/json"]["schema"])
        assert "required" not in body
        assert not any("default" in field for field in body["properties"].values())
