"""Serves agents that call the model at OPENAI_BASE_URL, set up to report their tokens or not to."""

from ag_ui_langgraph import (  # type: ignore[import-untyped]
    LangGraphAgent,
    add_langgraph_fastapi_endpoint,
)
from fastapi import FastAPI, Request, Response
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import MemorySaver
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.ui.ag_ui import AGUIAdapter

from . import script, with_langgraph
from .serving import serve

MODEL = "scripted"

app = FastAPI()


def add_graph(name: str, model: ChatOpenAI, **options: bool) -> None:
    tools = [script.get_weather, with_langgraph.deploy]
    graph = create_agent(model, tools, checkpointer=MemorySaver())
    agent = LangGraphAgent(name=name, graph=graph, emit_interrupt_outcome=True, **options)
    add_langgraph_fastapi_endpoint(app, agent, f"/{name}")


add_graph("langgraph", ChatOpenAI(model=MODEL, stream_usage=True))
add_graph("langgraph-no-raw", ChatOpenAI(model=MODEL, stream_usage=True), emit_raw_events=False)
add_graph("langgraph-default", ChatOpenAI(model=MODEL))

pydantic_agent: Agent[None, str | DeferredToolRequests] = Agent(
    f"openai-chat:{MODEL}", output_type=[str, DeferredToolRequests]
)
pydantic_agent.tool_plain(script.get_weather)
pydantic_agent.tool_plain(requires_approval=True)(script.deploy)


@app.post("/pydantic-ai")
async def run_with_usage(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=pydantic_agent, include_usage=True)


@app.post("/pydantic-ai-default")
async def run_by_default(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=pydantic_agent)


serve(app)
