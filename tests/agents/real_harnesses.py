"""Try what `sva setup` prints on a real harness, with a scripted model. It must be on PATH.

    unshare --map-root-user --net sh -c \
        'ip link set lo up; python -m tests.agents.real_harnesses claude-code'

The namespace keeps the harness from calling home, and it gets a home folder of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from supervisord_agent_client import Client
from tests.agents.streaming_model import Call, offered, serve
from tests.harness import SVA, until

# The verdict is computed, so only the output has it. The suite outlasts a 60-second client.
SUITE = "echo run >> runs; echo $VIRTUAL_ENV > venv; until ((SECONDS > 75)); do sleep 1; done; "
SUITE += "echo verdict-$((6*7)); exit 3"
VERDICT = "verdict-42"
PROMPT = "Run the suite."
DONE = "That is all for now."


class Model:
    """Starts the suite. Then it waits with `job_wait` or, if it can be woken, ends its turn."""

    def __init__(self, *, can_be_woken):
        self.can_be_woken = can_be_woken
        self.calls = []
        self.heard = []

    def __call__(self, request):
        tools, said = offered(request), json.dumps(request)
        if not tools:
            return "No tools."
        self.heard.append(said)
        if VERDICT in said or (self.calls and self.can_be_woken) or len(self.calls) > 4:
            return DONE
        name, arguments = ("job_wait", {}) if self.calls else ("shell", {"command": SUITE})
        self.calls.append(name)
        return Call(tools[name], arguments)

    def knows(self, text):
        return any(text in said for said in self.heard)


def write(path, text):
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def set_up_claude_code(steps, url):
    key = "scripted"
    os.environ.update(
        ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=key, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1"
    )
    first_run = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [key]},
        "projects": {os.getcwd(): {"hasTrustDialogAccepted": True}},
    }
    write("~/.claude.json", json.dumps(first_run))
    subprocess.run(steps[0], shell=True, check=True)
    write("~/.claude/settings.json", steps[1])
    return ["claude", "--permission-mode=default", "--allowedTools=mcp__sva"]


def claude_code(steps, url, model):
    """On a terminal, which sva itself provides. It is compacted while the suite runs."""
    with Client("person") as sva:
        job = sva.start(set_up_claude_code(steps, url), pty=True)

        def enter(text, answer):
            sva.send(job.id, text)
            shows(text)
            sva.send(job.id, keys="enter")
            shows(answer)

        def shows(text):
            until(lambda: text in sva.screen(job.id).text, seconds=60)

        try:
            shows("for shortcuts")
            enter("/mcp", "6 tools")  # On a busy machine, a first turn can outrun the server.
            sva.send(job.id, keys="esc")
            shows("for shortcuts")
            enter(PROMPT, DONE)
            enter("/compact", "Compacted")
            enter("Where were we?", "Where were we?")
            until(lambda: model.knows("Unfinished jobs (1)"))
            assert not model.knows(VERDICT)
            until(lambda: model.knows(VERDICT), seconds=120)
        finally:
            print(sva.screen(job.id).text)
            sva.cancel(job.id)


def claude_code_print(steps, url, model):
    run(*set_up_claude_code(steps, url), "-p")
    assert model.knows("STILL RUNNING")
    assert VERDICT not in next(said for said in model.heard if "STILL RUNNING" in said)


def codex(steps, url, model):
    write(
        "~/.codex/config.toml",
        f"""model = "scripted"
        model_provider = "scripted"
        check_for_update_on_startup = false
        analytics.enabled = false
        model_providers.scripted = {{ name = "scripted", base_url = "{url}" }}
        {steps[0]}""",
    )
    run("codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")


def gemini(steps, url, model):
    os.environ.update(
        GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY="scripted", GEMINI_CLI_TRUST_WORKSPACE="true"
    )
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    write("~/.gemini/settings.json", json.dumps(settings | json.loads(steps[0])))
    run("gemini", "--yolo", "--model", "scripted", "--prompt")


def opencode(steps, url, model):
    os.environ.update(OPENCODE_DISABLE_MODELS_FETCH="1", OPENCODE_DISABLE_AUTOUPDATE="1")
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}}
    settings = {"provider": {"scripted": provider | {"models": {"model": {}}}}}
    write("~/.config/opencode/opencode.json", json.dumps(settings | json.loads(steps[0])))
    run("opencode", "run", "--model", "scripted/model")


def run(*command):
    subprocess.run([*command, PROMPT], stdin=subprocess.DEVNULL, check=True, timeout=400)


HARNESSES = {
    "claude-code": ("claude-code", claude_code),
    "claude-code-print": ("claude-code", claude_code_print),
    "codex": ("codex", codex),
    "gemini": ("gemini", gemini),
    "opencode": ("opencode", opencode),
}


def main(name):
    kind, harness = HARNESSES[name]
    model = Model(can_be_woken=kind == "claude-code")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(
            PATH=path, HOME=scratch, XDG_STATE_HOME=f"{scratch}/state", VIRTUAL_ENV=sys.prefix
        )
        os.chdir(scratch)
        printed = json.loads(subprocess.check_output([*SVA, "setup", kind, "--json"]))
        with Client() as client:
            try:
                harness([step["text"] for step in printed["steps"]], serve(model), model)
                (job,) = (each for each in client.list(all_owners=True) if not each.pty)
                assert model.knows(VERDICT)
                assert model.calls == ["shell"] + ["job_wait"] * (not model.can_be_woken)
                assert Path("runs").read_text() == "run\n"
                assert Path("venv").read_text() == f"{sys.prefix}\n"
                assert client.for_owner(job.owner).inbox() == []
            finally:
                for job in client.list(state="running", all_owners=True):
                    client.cancel(job.id)
                client.shutdown()
    print(f"{name}: one run, and the model had its verdict after {' and '.join(model.calls)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
