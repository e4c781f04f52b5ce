"""A model on loopback that real harnesses can talk to. It streams four APIs' formats."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from uuid import uuid4


class Call(NamedTuple):
    tool: dict
    arguments: dict


def offered(request):
    """The tools in a request. sva's go by their own names, without the harness's prefix."""
    found = {}
    for entry in request.get("tools", []):
        inside = entry.get("functionDeclarations") or entry.get("tools")
        for tool in inside or [entry.get("function", entry)]:
            where = {"namespace": entry["name"]} if entry.get("type") == "namespace" else {}
            name = tool.get("name", "")
            is_ours = "sva" in name + where.get("namespace", "")
            if is_ours and (ours := re.search("(shell|job_[a-z]+)$", name)):
                found[ours[0]] = {"name": name} | where
            elif name != "shell":
                found[name] = {"name": name} | where
    return found


def results_in(part):
    """The text of each tool result in a request, in order."""
    match part:
        case (
            {"type": "tool_result", "content": content}
            | {"role": "tool", "content": content}
            | {"type": "function_call_output", "output": content}
        ):
            blocks = [{"text": content}] if isinstance(content, str) else content
            return ["\n".join(block.get("text", f"[{block.get('type')}]") for block in blocks)]
        case {"functionResponse": {"response": response}}:
            return ["\n".join(map(str, response.values()))]
        case dict():
            return results_in(list(part.values()))
        case list():
            return [text for each in part for text in results_in(each)]
    return []


def anthropic(move):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": uuid4().hex, "type": "message", "role": "assistant", "model": "scripted"}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, each in enumerate(move if isinstance(move, list) else [move]):
        if isinstance(each, Call):
            block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "input": {}} | each.tool
            delta = {"type": "input_json_delta", "partial_json": json.dumps(each.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": each}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "end_turn" if isinstance(move, str) else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def responses(move):
    if isinstance(move, Call):
        item = {"type": "function_call", "call_id": uuid4().hex} | move.tool
        item["arguments"] = json.dumps(move.arguments)
    else:
        content = [{"type": "output_text", "text": move}]
        item = {"type": "message", "role": "assistant", "content": content}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": uuid4().hex}}


def chat(move):
    if isinstance(move, str):
        delta, stop = {"content": move}, "stop"
    else:
        delta, stop = {"tool_calls": []}, "tool_calls"
        for index, each in enumerate(move if isinstance(move, list) else [move]):
            function = each.tool | {"arguments": json.dumps(each.arguments)}
            call = {"index": index, "id": uuid4().hex, "type": "function", "function": function}
            delta["tool_calls"].append(call)
    yield {"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]}


def gemini(move):
    part = {"text": move}
    if isinstance(move, Call):
        part = {"functionCall": move.tool | {"args": move.arguments}}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


NO_LOOP = json.dumps({"unproductive_state_analysis": "", "unproductive_state_confidence": 0})
FORMATS = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":streamGenerateContent": gemini,
}


def serve(decide):
    """Answer each request with `decide(request)`: text or a `Call`. Returns the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            path = self.path.partition("?")[0]
            stream = next((each for end, each in FORMATS.items() if path.endswith(end)), None)
            if path.endswith(":generateContent"):  # Gemini CLI asks whether the model is looping.
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(next(gemini(NO_LOOP))).encode())
                return
            if stream is None:
                self.send_error(404)
                return
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in stream(decide(json.loads(body))):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
