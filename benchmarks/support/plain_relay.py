"""The baseline: FastAPI and httpx relaying bytes the usual way, with no inspection at all.

UPSTREAM=http://127.0.0.1:9101 uvicorn plain_relay:app --port 9102 --no-access-log
"""

import os

import httpx
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from starlette.background import BackgroundTask

app = FastAPI()
limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
client = httpx.AsyncClient(base_url=os.environ["UPSTREAM"], timeout=None, limits=limits, trust_env=False)


@app.post("/{path:path}")
async def relay(path: str, request: Request) -> StreamingResponse:
    outgoing = client.build_request("POST", "/" + path, content=await request.body())
    answer = await client.send(outgoing, stream=True)
    return StreamingResponse(
        answer.aiter_raw(),
        answer.status_code,
        media_type=answer.headers.get("content-type"),
        background=BackgroundTask(answer.aclose),
    )
