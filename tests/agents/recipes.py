"""Run the programs in docs/recipes with their real SDKs, a real daemon and a scripted model.

    python -m tests.agents.recipes [NAME...]

It installs the SDKs from PyPI and npm into `$XDG_CACHE_HOME/sva-recipes`. After that, all traffic
is on loopback. The programs get a home folder of their own, and none of your variables but PATH.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import psutil

from supervisord_agent.system.linux import become_subreaper
from tests.agents.streaming_model import Call, anthropic
from tests.harness import Box, our_processes, until

SOURCES = Path(__file__).parents[2] / "docs" / "recipes"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sva-recipes")
PYPI = [
    "openai-agents==0.28.0",
    "pydantic-ai-slim[mcp,anthropic]==2.82.0",
    "claude-agent-sdk==0.2.205",
    "mcp==2.4.1",
]
NPM = [
    "@modelcontextprotocol/client@2.6.0",
    "@anthropic-ai/sdk@1.25.0",
    "tsx@4.23.16",
    "typescript@7.1.2",
    "@types/node@20",
]
RECIPES = {
    "typescript": ("mcp_loop.mts", "scripted"),
    "openai-agents": ("with_openai_agents.py", "scripted"),
    "pydantic-ai": ("with_pydantic_ai.py", "anthropic:scripted"),
    "claude-agent-sdk": ("with_claude_agent_sdk.py", "scripted"),
}
NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
PATIENCE = 240
PROMPT = "Run the suite."
VERDICT = "verdict-42"


def install(folder, *commands):
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != str(commands):
        folder.mkdir(parents=True, exist_ok=True)
        for command in commands:
            subprocess.run(command, cwd=folder, check=True)
        stamp.write_text(str(commands))


def prepare(name):
    """Installs what a recipe needs, and returns the command that runs it."""
    file, model = RECIPES[name]
    if file.endswith(".py"):
        python = CACHE / "python/bin/python"
        venv = [sys.executable, "-m", "venv", "."]
        install(CACHE / "python", venv, [python, "-m", "pip", "install", "-q", *PYPI])
        return [python, SOURCES / file, model]
    folder = CACHE / "node"
    npm = ["npm", "install", "--prefix=.", "--no-package-lock", "--no-audit", "--ignore-scripts"]
    install(folder, npm + NPM)
    program = shutil.copy(SOURCES / file, folder)  # Node looks for packages beside the program.
    tsc = ["node_modules/.bin/tsc", "--noEmit", "--strict", "--skipLibCheck", "--types", "node"]
    subprocess.run([*tsc, "--module", "nodenext", file], cwd=folder, check=True)
    return ["node", "--import", folder / "node_modules/tsx/dist/loader.mjs", program, model]


class Model:
    """Calls `shell` with `command` until it has any news of that call. Then it only talks."""

    def __init__(self):
        self.command = None
        self.heard = []

    def __call__(self, request):
        names = [tool["name"] for tool in request.get("tools", [])]
        shell = next((name for name in names if name.endswith("shell")), None)
        if shell is None:
            return "No tools."
        said = json.dumps(request.get("messages") or request["input"])
        self.heard.append(said)
        if any(news in said for news in ("STILL RUNNING", "never started", VERDICT)):
            return f"I have {VERDICT.upper()}." if VERDICT in said else "I will wait."
        if len(self.heard) > 5:
            return "I give up."
        return Call({"name": shell}, {"command": self.command})


def whole_reply(path, move):
    """For the SDKs that do not stream."""
    id, is_call = uuid4().hex, isinstance(move, Call)
    if path.endswith("/responses"):
        if is_call:
            item = {"type": "function_call", "call_id": id, "arguments": json.dumps(move.arguments)}
            return {"id": id, "output": [item | move.tool]}
        text = {"type": "output_text", "text": move, "annotations": []}
        item = {"type": "message", "id": id, "role": "assistant", "content": [text]}
        return {"id": id, "output": [item | {"status": "completed"}]}
    message = next(anthropic(move))["message"]
    if is_call:
        block = {"type": "tool_use", "id": id, "input": move.arguments} | move.tool
        return message | {"content": [block], "stop_reason": "tool_use"}
    return message | {"content": [{"type": "text", "text": move}], "stop_reason": "end_turn"}


def serve(model):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            path = self.path.partition("?")[0]
            if not path.endswith(("/messages", "/responses")):
                self.send_error(404)
                return
            if request.get("stream"):
                events = anthropic(model(request))
                kind = "text/event-stream"
                body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
            else:
                kind, body = "application/json", json.dumps(whole_reply(path, model(request)))
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


class Trial:
    """One recipe, with its own daemon and model."""

    def __init__(self, box, command, *, repeats):
        self.box, self.command, self.model = box, command, Model()
        self.repeats = repeats  # After a crash it repeats a call, where the others pick it up.
        url = serve(self.model)
        self.env = NO_TELEMETRY | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(box.root),
            "TMPDIR": str(box.root),
            "SVA_HOME": str(box.home),
            "SVA_CONFIG": str(box.config),
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "scripted",
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": "scripted",
        }

    def hold_suite(self, chat):
        """Gives the model its command, which ends once the returned gate is opened."""
        gate = self.box.gate(chat)
        self.model.command = f"echo run >> {chat}.runs; {gate}; echo verdict-$((6*7)); exit 3"
        return gate

    def runs(self, chat):
        path = self.box.work / f"{chat}.runs"
        return len(path.read_text().splitlines()) if path.exists() else 0

    @contextmanager
    def running(self, *arguments):
        """Kills the program's process group on the way out."""
        self.model.heard.clear()
        options = {"cwd": self.box.work, "env": self.env, "stdin": subprocess.DEVNULL}
        with subprocess.Popen([*self.command, *arguments], process_group=0, **options) as program:
            self.program = program
            try:
                yield
            finally:
                if program.poll() is None:
                    os.killpg(program.pid, signal.SIGKILL)

    def until(self, condition):
        until(lambda: condition() or self.program.poll() is not None, PATIENCE)
        assert condition(), f"It exited early. The model heard: {self.model.heard[-1:]}"

    def finish(self):
        """Waits for the program to exit. Returns the conversation as the model last saw it."""
        assert self.program.wait(PATIENCE) == 0
        return self.model.heard[-1]

    def check_one_run(self, chat):
        sva = self.box.client(chat)
        assert (len(sva.list()), self.runs(chat), sva.inbox()) == (1, 1, [])


def hook_is_running():
    for process in our_processes():
        with suppress(psutil.Error):
            if "hook" in process.cmdline():
                return True
    return False


def a_job_that_outlasts_the_turn(trial):
    """The call takes all of `shell_wait`, which is over the 5 s that some clients allow."""
    gate = trial.hold_suite("slow")
    with trial.running("slow", PROMPT):
        trial.until(hook_is_running)
        assert len(trial.model.heard) == 2
        assert "STILL RUNNING" in trial.model.heard[-1]
        gate.open()
        assert trial.finish().count(VERDICT) == 1
    trial.check_one_run("slow")


def a_kill_in_a_call_and_another_while_idle(trial):
    gate = trial.hold_suite("twice")
    with trial.running("twice", PROMPT):
        trial.until(lambda: trial.runs("twice"))
    with trial.running("twice"):
        trial.until(hook_is_running)
        (said,) = trial.model.heard
        assert PROMPT in said
        assert "STILL RUNNING" in said
    gate.open()
    with trial.running("twice"):
        assert trial.finish().count(VERDICT) == 1
    trial.check_one_run("twice")


def a_call_whose_result_is_lost_again_and_again(trial):
    """Its job has ended and was acknowledged, so only the key prevents a second run."""
    gate, file = trial.hold_suite("lost"), trial.box.work / "lost.json"
    with trial.running("lost", PROMPT):
        trial.until(lambda: trial.runs("lost"))
    unanswered = file.read_text()
    gate.open()
    sva = trial.box.client("lost")
    sva.ack([sva.wait(sva.list()[0].id).id])
    for _ in range(2):
        file.write_text(unanswered)
        with trial.running("lost"):
            assert VERDICT in trial.finish()
        trial.check_one_run("lost")

    # Another owner never used that key, as if the kill had come just before the call.
    file.with_stem("unsent").write_text(unanswered)
    with trial.running("unsent"):
        assert (VERDICT if trial.repeats else "never started") in trial.finish()
    assert len(trial.box.client("unsent").list()) == (1 if trial.repeats else 0)


SCENES = [
    a_job_that_outlasts_the_turn,
    a_kill_in_a_call_and_another_while_idle,
    a_call_whose_result_is_lost_again_and_again,
]


def main(names):
    if unknown := set(names) - RECIPES.keys():
        sys.exit(f"There is no recipe {unknown.pop()!r}. Choose from: {', '.join(RECIPES)}.")
    become_subreaper()
    for variable in [each for each in os.environ if each.startswith("SVA_")]:
        del os.environ[variable]
    for name in names or RECIPES:
        command = prepare(name)
        with tempfile.TemporaryDirectory() as scratch:
            box = Box(Path(scratch))
            os.environ.update(SVA_HOME=str(box.home), SVA_CONFIG=str(box.config))
            try:
                box.serve()
                trial = Trial(box, command, repeats=name == "pydantic-ai")
                for scene in SCENES:
                    scene(trial)
                    print(f"ok  {name}: {scene.__name__.replace('_', ' ')}", flush=True)
            finally:
                box.shut_down()


if __name__ == "__main__":
    main(sys.argv[1:])
