"""The real generators make clients of the description, and those work against the hub."""

import importlib
import json
import os
import shutil
import subprocess
import sys
from datetime import datetime

import pytest
from description import Description
from hub import HERE, TOKEN

GENERATED = HERE / "generated"


@pytest.fixture(scope="module")
def description_file(document):
    shutil.rmtree(GENERATED, ignore_errors=True)
    GENERATED.mkdir()
    (GENERATED / "openapi.json").write_text(json.dumps(document))
    return GENERATED / "openapi.json"


def run(*command, **variables):
    """Returns all that the command prints, and fails the test if it fails."""
    result = subprocess.run(
        command,
        cwd=HERE,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@pytest.fixture(scope="module")
def python_client(description_file):
    package = GENERATED / "runbus_client"
    run(
        *("openapi-python-client", "generate", "--fail-on-warning", "--meta=none"),
        *("--path", description_file, "--output-path", package),
    )
    return package


def test_the_python_client_works(hub, python_client):
    run(sys.executable, "use_python_client.py", hub.url, TOKEN, PYTHONPATH=str(GENERATED))


def test_the_python_client_has_every_operation(document, python_client):
    modules = {file.stem.replace("_", "") for file in python_client.glob("api/*/[!_]*.py")}
    assert modules == {name.lower() for name in Description(document).operations}


def with_times_parsed(value):
    """Python writes a time in another form than the hub does."""

    def parse(fields):
        for name, field in fields.items():
            if isinstance(field, str) and (name in ("at", "since") or name.endswith("At")):
                fields[name] = datetime.fromisoformat(field)
        return fields

    return json.loads(json.dumps(value), object_hook=parse)


def test_the_python_models_keep_all_of_each_reply(document, exchanges, python_client, monkeypatch):
    monkeypatch.syspath_prepend(GENERATED)
    models = importlib.import_module("runbus_client.models")
    description = Description(document)
    compared = 0
    for exchange in exchanges:
        responses = description.operations[exchange.operation_id]["responses"]
        content = description.resolve(responses[str(exchange.status)]).get("content", {})
        reference = content.get("application/json", {}).get("schema", {}).get("$ref")
        if reference and exchange.reply.json is not None:
            model = getattr(models, reference.rpartition("/")[2]).from_dict(exchange.reply.json)
            assert with_times_parsed(model.to_dict()) == with_times_parsed(exchange.reply.json)
            compared += 1
    assert compared > 100


def test_the_typescript_client_works(hub, description_file):
    printed = run("openapi-typescript", description_file, "--output", GENERATED / "runbus.ts")
    assert "⚠" not in printed
    run("tsc")
    run("node", GENERATED / "built/use-typescript-client.js", hub.url, TOKEN)
