"""A streaming server with a known delay, which reports the times on its own clock. Usage: PORT TOKENIZER_JSON"""

import asyncio
import json
import sys
import time

from aiohttp import web
from tokenizers import Tokenizer

FIRST_TOKEN_S = 0.05
NEXT_TOKEN_S = 0.03
TOKENIZER = Tokenizer.from_file(sys.argv[2])
timings: list[dict[str, float]] = []


def event(choice: dict[str, object] | None, **rest: object) -> bytes:
    chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, **choice}] if choice else [], **rest}
    return f"data: {json.dumps(chunk)}\n\n".encode()


TOKEN = event({"delta": {"content": " word"}})


async def complete(request: web.Request) -> web.StreamResponse:
    arrived = time.perf_counter()
    body = await request.json()
    count = body.get("max_tokens") or body["max_completion_tokens"]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    content = body["messages"][0]["content"]
    prompt_tokens = len(TOKENIZER.encode(content if isinstance(content, str) else content[0]["text"]))
    sent = []
    for index in range(count):
        # Five-token replies are prefill requests, whose later tokens nobody waits for.
        due = arrived + FIRST_TOKEN_S + index * (NEXT_TOKEN_S if count > 5 else 0.001)
        await asyncio.sleep(due - time.perf_counter())
        sent.append(time.perf_counter())
        await response.write(TOKEN)
    timings.append({"ttft_ms": (sent[0] - arrived) * 1e3, "itl_ms": (sent[-1] - sent[0]) / (count - 1) * 1e3})
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": count, "total_tokens": prompt_tokens + count}
    await response.write(
        event({"delta": {}, "finish_reason": "length"}) + event(None, usage=usage) + b"data: [DONE]\n\n"
    )
    return response


async def take_timings(request: web.Request) -> web.Response:
    taken, timings[:] = list(timings), []
    return web.json_response(taken)


app = web.Application(client_max_size=2**26)
app.add_routes([web.post("/v1/chat/completions", complete), web.get("/timings", take_timings)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=1024, print=None)
