"""A model on loopback, for the Messages and Responses APIs, with or without streaming.

A reply is text, a `Call` of a function tool, or a list of the API's own content blocks or output
items, which are sent as they are.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from tests.agents.streaming_model import Call, anthropic


def message(reply):
    if isinstance(reply, str):
        reply = [{"type": "text", "text": reply}]
    elif isinstance(reply, Call):
        block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "input": reply.arguments}
        reply = [block | reply.tool]
    stop = "tool_use" if any(block["type"] == "tool_use" for block in reply) else "end_turn"
    return next(anthropic(""))["message"] | {"content": reply, "stop_reason": stop}


def message_events(whole):
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": delta, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def response(reply):
    id = uuid4().hex
    if isinstance(reply, str):
        content = [{"type": "output_text", "text": reply, "annotations": []}]
        item = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": content}
        reply = [item | {"status": "completed"}]
    elif isinstance(reply, Call):
        item = {"type": "function_call", "call_id": id, "arguments": json.dumps(reply.arguments)}
        reply = [item | reply.tool]
    return {"id": f"resp_{id}", "object": "response", "status": "completed", "output": reply}


def response_events(whole):
    for index, item in enumerate(whole["output"]):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": whole}


APIS = {"messages": (message, message_events), "responses": (response, response_events)}


@contextmanager
def serving(decide):
    """Answers each request with `decide(request)`. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            api = APIS.get(self.path.partition("?")[0].rpartition("/")[2])
            if api is None:
                self.send_error(404)
                return
            build, stream = api
            whole = build(decide(request))
            kind, body = "application/json", json.dumps(whole)
            if request.get("stream"):
                events = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in stream(whole))
                kind, body = "text/event-stream", "".join(events)
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
