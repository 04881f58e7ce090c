"""Serves the agents on a free loopback port, and prints its URL."""

from ag_ui_langgraph import add_langgraph_fastapi_endpoint  # type: ignore[import-untyped]
from ag_ui_strands import add_strands_fastapi_endpoint  # type: ignore[import-untyped]
from fastapi import FastAPI, Request, Response
from pydantic_ai.ui.ag_ui import AGUIAdapter

from . import with_langgraph, with_pydantic_ai, with_strands
from .script import deployed, gates, inputs
from .serving import serve

app = FastAPI()
add_langgraph_fastapi_endpoint(app, with_langgraph.agent, "/langgraph")
add_strands_fastapi_endpoint(app, with_strands.agent, "/strands")


@app.post("/pydantic-ai")
async def run_pydantic_ai(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=with_pydantic_ai.agent)


@app.get("/deployed")
async def list_deployed() -> list[str]:
    return deployed


@app.get("/inputs")
async def read_input(prompt: str) -> list[str]:
    """What a model was given when it last replied to this prompt."""
    return inputs[prompt]


@app.post("/gates/{name}/reached")
async def await_arrival(name: str) -> None:
    """Answers once a model or a tool waits at this gate."""
    await gates[name].reached.wait()


@app.post("/gates/{name}/open")
async def open_gate(name: str) -> None:
    gates[name].opened.set()


@app.post("/gates/{name}/abandoned")
async def await_abandonment(name: str) -> None:
    """Answers once the model that waited at this gate has been cancelled."""
    await gates[name].abandoned.wait()


serve(app)
