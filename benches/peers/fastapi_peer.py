"""The `thread` workload's agent on FastAPI, with the official events and encoder."""

from collections.abc import AsyncIterator, Iterator

from ag_ui import core
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

app = FastAPI()


def events(run: core.RunAgentInput) -> Iterator[core.BaseEvent]:
    message_id = f"{run.thread_id:_<12}-000"
    yield core.RunStartedEvent(thread_id=run.thread_id, run_id=run.run_id)
    yield core.TextMessageStartEvent(message_id=message_id, role="assistant")
    for token in range((run.forwarded_props or {})["tokens"]):
        yield core.TextMessageContentEvent(message_id=message_id, delta=f"{token:08} ")
    yield core.TextMessageEndEvent(message_id=message_id)
    yield core.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id)


@app.post("/")
async def talk(run: core.RunAgentInput) -> StreamingResponse:
    encoder = EventEncoder()

    # Starlette would take each step of a plain generator on another thread, which is slower.
    async def frames() -> AsyncIterator[str]:
        for event in events(run):
            yield encoder.encode(event)

    return StreamingResponse(frames(), media_type=encoder.get_content_type())
