"""A model API on loopback that replies from a script, and rejects wrongly paired messages."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

APIS = ["openai-chat", "openai-responses", "anthropic"]
PATHS = dict(zip(["/v1/chat/completions", "/v1/responses", "/v1/messages"], APIS, strict=True))


def reply(api, calls=()):
    """The model's messages for `calls`, each an id, a name and arguments."""
    text = "Working."
    if api == "anthropic":
        blocks = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
        return [{"role": "assistant", "content": [{"type": "text", "text": text}, *blocks]}]
    functions = [
        (id, {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)})
        for id, name, given in calls
    ]
    if api == "openai-chat":
        listed = [{"type": "function", "id": id, "function": each} for id, each in functions]
        return [{"role": "assistant", "content": text, "tool_calls": listed or None}]
    said = {"type": "output_text", "text": text, "annotations": []}
    return [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [said]},
        *({"type": "function_call", "call_id": id, **each} for id, each in functions),
    ]


def parts(api, message):
    """A message as `(kind, id, text)`, where kind is call, result, user or model."""
    content = message.get("content")
    if message.get("role") == "user" and isinstance(content, str):
        return [("user", None, content)]
    match api, message:
        case "openai-chat", {"role": "tool", "tool_call_id": id, "content": str()}:
            return [("result", id, content)]
        case "openai-chat", {"role": "assistant"}:
            calls = [("call", call["id"], None) for call in message.get("tool_calls") or ()]
            return [("model", None, content), *calls]
        case "openai-responses", {"type": "function_call", "call_id": id}:
            return [("call", id, None)]
        case "openai-responses", {"type": "function_call_output", "call_id": id, "output": str()}:
            return [("result", id, message["output"])]
        case "openai-responses", {"type": "reasoning"} | {"role": "assistant"}:
            return [("model", None, None)]
        case "anthropic", {"role": "assistant"}:
            calls = [("call", b["id"], None) for b in content if b["type"] == "tool_use"]
            return [("model", None, None), *calls]
        case "anthropic", {"role": "user", "content": [{"type": "tool_result"}, *_]}:
            return [("result", block["tool_use_id"], block["content"]) for block in content]
    raise ValueError(f"not a message of {api}: {message}")


def check_pairing(api, messages):
    """Raises `ValueError` unless each call has one result, with nothing in between."""
    waiting = set()
    for message in messages:
        for kind, id, _ in parts(api, message):
            if kind == "call":
                waiting.add(id)
            elif kind == "result":
                if id not in waiting:
                    raise ValueError(f"the result for {id} answers no call")
                waiting.remove(id)
            elif waiting:
                raise ValueError(f"a message comes before the results for {waiting}")
        if waiting and api == "anthropic" and message["role"] == "user":
            raise ValueError(f"the results for {waiting} are not in the next message")
    if waiting:
        raise ValueError(f"no results for {waiting}")


def check_tools(api, tools):
    for tool in tools:
        match api, tool:
            case (
                ("openai-chat", {"type": "function", "function": {"name": _, "parameters": schema}})
                | ("openai-responses", {"type": "function", "name": _, "parameters": schema})
                | ("anthropic", {"name": _, "input_schema": schema})
            ) if schema["type"] == "object":
                continue
        raise ValueError(f"not a tool of {api}: {tool}")


class ScriptedModel(HTTPServer):
    """Gives the calls in `script`, one list a request. `heard` has each accepted conversation."""

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.heard, self.rejected = script, [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def respond(self, api, request):
        messages = request["input" if api == "openai-responses" else "messages"]
        try:
            check_tools(api, request["tools"])
            check_pairing(api, messages)
        except ValueError as error:
            self.rejected.append(str(error))
            return 400, {"error": {"type": "invalid_request_error", "message": str(error)}}
        said = reply(api, self.script[len(self.heard)])
        self.heard.append([part for message in messages for part in parts(api, message)])
        body = {
            "openai-chat": {"choices": [{"index": 0, "message": said[0]}]},
            "openai-responses": {"output": said},
            "anthropic": {"type": "message", **said[0]},
        }
        return 200, {"id": "reply", "model": request["model"], **body[api]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = self.server.respond(PATHS[self.path], request)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
