"""The scripted model. A prompt names a plan, whose calls it makes before it ends its turn."""

import json
import re
import time
from collections import defaultdict

from tests.agents.streaming_model import Call, offered, results_in

ASKED_TO_CALL = "Call job_wait now"
LOAD_THE_SHELL = "select:mcp__plugin_sva_sva__shell"
STILL_CONNECTING = "No matching deferred tools found. Some MCP servers are still connecting"


class Model:
    def __init__(self):
        self.plans = {}
        self.calls = defaultdict(list)
        self.context = defaultdict(str)
        """By plan, the last request, which holds the whole conversation."""
        self.first_context = {}
        self.results = defaultdict(list)
        """By plan, the text of each tool result in that request."""
        self.pauses = defaultdict(list)
        """By plan, the seconds from each answer to the next request."""
        self._answered = {}
        self.turns_ended = defaultdict(int)
        self._delegated = set()
        self._asked = defaultdict(int)

    def prompt(self, name, *calls):
        self.plans[name] = list(calls)
        return f"Carry out plan-{name} now"

    def delegate(self, name, *calls):
        """A prompt for a subagent. Its parent's requests have it too, and must not follow it."""
        self._delegated.add(name)
        return self.prompt(name, *calls)

    def __call__(self, request):
        asked_at = time.perf_counter()
        tools, said = offered(request), json.dumps(request)
        names = re.findall(r"Carry out plan-(\w+) now", said)
        if not names or not request.get("tools"):
            return "A title."
        name = ([each for each in names if each not in self._delegated] or names)[-1]
        self.context[name], self.results[name] = said, results_in(request)
        self.first_context.setdefault(name, said)
        if name in self._answered:
            self.pauses[name].append(asked_at - self._answered[name])
        self._answered[name] = time.perf_counter()
        if said.count(ASKED_TO_CALL) > self._asked[name] and self.turns_ended[name]:
            job_id = re.findall(rf"{ASKED_TO_CALL}, with job_ids=\W+(\w+)", said)[-1]
            self.plans[name].append(("job_wait", {"job_ids": [job_id]}))
        self._asked[name] = said.count(ASKED_TO_CALL)
        if self.plans[name] and isinstance(self.plans[name][0], list):  # Calls in one message.
            self.calls[name].append(together := self.plans[name].pop(0))
            return [Call(tools[tool], arguments) for tool, arguments in together]
        if self.plans[name] and self.plans[name][0][0] in tools:
            tool, arguments = self.plans[name].pop(0)
            self.calls[name].append(tool)
            return Call(tools[tool], arguments)
        has_waited = said.count(LOAD_THE_SHELL) > said.count(STILL_CONNECTING)
        if self.plans[name] and "plugin:sva:sva" in said and not has_waited:
            # Claude Code says that the server is still starting, and that this call waits for it.
            return Call({"name": "ToolSearch"}, {"query": LOAD_THE_SHELL})
        self.turns_ended[name] += 1
        return f"Turn {self.turns_ended[name]} of {name} is over."
