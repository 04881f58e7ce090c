"""Reads an OpenAPI description, and judges requests and replies by it."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatch
from functools import reduce
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator

Json: TypeAlias = Any
Errors: TypeAlias = Iterator[ValidationError]

# The headers of a reply that a client acts on. The description must name each one that is sent.
REPLY_HEADERS = {"content-location", "location", "retry-after", "set-cookie", "www-authenticate"}

FORMATS = FormatChecker(["uuid"])


@FORMATS.checks("date-time", raises=ValueError)
def is_time(value: Json) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value).tzinfo is not None


class Mismatch(AssertionError):
    """A request or a reply is not as described."""


@dataclass
class Body:
    """JSON as a whole, the items of a stream, or else bytes."""

    media_type: str
    json: Json = None
    items: list[Json] | None = None
    raw: bytes = b""


@dataclass
class Exchange:
    operation_id: str
    # Each parameter's value, by its place and its name.
    parameters: dict[tuple[str, str], Json]
    request: Body | None
    status: int
    headers: dict[str, str]
    reply: Body | None
    # The request is wrong on purpose, so only the reply is judged.
    is_malformed: bool = False


def objects_in(value: Json) -> Iterator[dict[str, Json]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from objects_in(member)


class Description:
    """Unlike JSON Schema, this allows no field that an object's schema does not name."""

    def __init__(self, document: Json) -> None:
        self.document = copy.deepcopy(document)
        for schema in objects_in(self.document):
            if schema.get("type") == "object" and "properties" in schema:
                schema.setdefault("additionalProperties", False)
        self.operations = {
            operation["operationId"]: {**operation, "method": method.upper(), "path": path}
            for path, methods in self.document["paths"].items()
            for method, operation in methods.items()
        }
        # The names of the schemas that some value has matched.
        self.matched: set[str] = set()
        keywords = {"$ref": self._follow, "oneOf": self._discriminate}
        self._validator = validators.extend(Draft202012Validator, keywords)

    def check(self, exchange: Exchange) -> None:
        operation = self.operations[exchange.operation_id]
        try:
            if not exchange.is_malformed:
                self._check_request(operation, exchange)
            self._check_reply(operation, exchange)
        except Mismatch as mismatch:
            raise Mismatch(f"{exchange.operation_id}: {mismatch}") from None

    def resolve(self, node: Json) -> Json:
        if "$ref" not in node:
            return node
        return reduce(dict.__getitem__, node["$ref"].split("/")[1:], self.document)

    def _check_request(self, operation: Json, exchange: Exchange) -> None:
        described = {(it["in"], it["name"]): it for it in operation["parameters"]}
        required = {key for key, parameter in described.items() if parameter["required"]}
        if missing := required - exchange.parameters.keys():
            raise Mismatch(f"the request lacks {missing}")
        for (place, name), value in exchange.parameters.items():
            key = (place, "metadata.KEY" if name.startswith("metadata.") else name)
            if key not in described:
                raise Mismatch(f"the parameter {name} is not described")
            self._check_value(name, value, described[key]["schema"])
        body = operation.get("requestBody", {})
        content = body.get("content", {}) | body.get("x-content", {})
        self._check_body("the request", exchange.request, content)

    def _check_reply(self, operation: Json, exchange: Exchange) -> None:
        if str(exchange.status) not in operation["responses"]:
            raise Mismatch(f"the status {exchange.status} is not described")
        response = self.resolve(operation["responses"][str(exchange.status)])
        described = {name.lower() for name in response.get("headers", {})}
        if unnamed := (REPLY_HEADERS & exchange.headers.keys()) - described:
            raise Mismatch(f"the headers {unnamed} are not described")
        self._check_body("the reply", exchange.reply, response.get("content", {}))

    def _check_body(self, what: str, body: Body | None, content: Json) -> None:
        if body is None:
            if content:
                raise Mismatch(f"{what} has no body")
            return
        media = next((it for name, it in content.items() if fnmatch(body.media_type, name)), None)
        if media is None:
            raise Mismatch(f"{what} is {body.media_type}, which is not described")
        if body.media_type == "application/json":
            self._check_value(what, body.json, media["schema"])
        for item in body.items or []:
            self._check_value(f"an item of {what}", item, media["x-itemSchema"])

    def _check_value(self, what: str, value: Json, schema: Json) -> None:
        errors = list(self._validator(schema, format_checker=FORMATS).iter_errors(value))
        if errors:
            causes = [cause.message[:300] for cause in errors[0].context]
            error = best_match(errors)
            raise Mismatch(f"{what}, at {error.json_path}: {error.message[:600]} {causes}")

    def _follow(self, validator: Validator, reference: str, value: Json, _: Json) -> Errors:
        errors = list(validator.descend(value, self.resolve({"$ref": reference})))
        if not errors:
            self.matched.add(reference.rpartition("/")[2])
        yield from errors

    def _discriminate(
        self, validator: Validator, choices: Json, value: Json, union: Json
    ) -> Errors:
        """Picks a variant by its tag, as a generated client may, and does not try them all."""
        if "discriminator" in union and isinstance(value, dict):
            tag = value.get(union["discriminator"]["propertyName"])
            variant = {"$ref": union["discriminator"]["mapping"].get(tag)}
            if variant in choices:
                yield from validator.descend(value, variant)
            else:
                yield ValidationError(f"no variant has the tag {tag!r}")
        else:
            yield from Draft202012Validator.VALIDATORS["oneOf"](validator, choices, value, union)
