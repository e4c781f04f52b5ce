"""The docs' examples run as they are written, in a small project."""

import ast
import inspect
import re
import shlex
import subprocess

import pytest

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.adapter import Adapter, Step
from supervisord_agent_client.tools import AgentTools, PlainShell
from tests.docs.pages import PAGES, blocks
from tests.harness import SVA

# These need another machine, a fixed port or an SDK's engine. test_names.py checks their calls.
NEEDS_MORE = re.compile(r"Fleet\(|host=|via=|localhost|checkpointer|DBOS")
PYTHON = [
    pytest.param(example, id=f"{page}-{number}")
    for page, text in sorted(PAGES.items())
    for number, example in enumerate(blocks(text, "python"), 1)
    if not NEEDS_MORE.search(example)
]
SCRIPTS = {
    "bin/make": "echo made",
    "bin/pytest": "echo 1 passed",
    "bin/python": "mkdir dist; echo wheel > dist/app.whl",
    "bin/sva": f'exec {shlex.join(SVA)} "$@"',
    "test": "echo passed",
    "src/notes": "a b",
    "api/.venv/bin/activate": "export VIRTUAL_ENV=$PWD",
}


@pytest.fixture
def project(box, monkeypatch):
    for name, script in SCRIPTS.items():
        (file := box.work / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
    monkeypatch.setenv("PATH", str(box.work / "bin"), prepend=":")
    monkeypatch.setenv("HOME", str(box.root / "me"))
    (box.root / "me/.cache").mkdir(parents=True)


class Enough(Exception):
    """Ends an example that would run for ever."""


@pytest.mark.parametrize("example", PYTHON)
async def test_a_python_example_runs_and_none_of_its_jobs_fails(
    box, sva, project, example, request
):
    if "sandbox=" in example:
        request.getfixturevalue("bubblewrap_works")
    call = {"type": "tool_use", "id": "1", "name": "shell", "input": {"command": "make"}}
    reply = {"role": "assistant", "content": [call]}
    is_endless, saved = "while True" in example, []

    async def ask_model(messages, tools):
        return [reply]

    def save(something):
        saved.append(something)
        if is_endless and len(saved) == 2:
            raise Enough
        sva.start("make")

    earlier = sva.start("make", key="earlier")
    async with AsyncClient(autostart=False) as client:
        names = {
            "sva": sva,
            "client": client,
            **{kind.__name__: kind for kind in (Adapter, AgentTools, PlainShell)},
            "call_key": earlier.key,
            "adapter": Adapter(client, "anthropic"),
            "step": Step(turn=1, run=1, step=1),
            "ask_model": ask_model,
            "save": save,
            "messages": [] if "ask_model" in example else [reply],
        }
        code = compile(example, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        try:
            if inspect.iscoroutine(running := eval(code, names)):
                await running
        except Enough:
            assert saved[0] != saved[1]

    for job in sva.list(all_owners=True):
        ended = sva.wait(job.id, 30, or_input=True)
        assert ended.ok or ended.needs_input, ended


def transcript(text):
    """The commands of the console blocks, and all that they printed."""
    lines = "".join(blocks(text, "console")).splitlines()
    commands = [line[2:] for line in lines if line.startswith("$ ")]
    return commands, "\n".join(line for line in lines if not line.startswith("$ "))


def without_what_varies(text):
    """Ids, times, how far a job has counted, and its usage."""
    text = re.sub(r"\bj[a-z0-9]{9}\b", "ID", re.sub(r"  # .*", "", text))
    return re.sub(r"\b[\d.]+s\b|(?<=line )\d+|(?<=by user )\S+", "N", text).split()


@pytest.mark.parametrize("page", ["README.md", "guide.md"])
def test_the_first_steps_print_what_is_shown(box, project, page):
    commands, shown = transcript(PAGES[page].partition("## Connect Claude Code")[0])
    # A reader takes a while to type, in which the job has printed some lines.
    typing = "sva ready --log 'line 2' count &> /dev/null\n"
    script = "\n".join(commands).replace("sva logs", f"{typing}sva logs")
    done = subprocess.run(
        ["bash", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert without_what_varies(done.stdout) == without_what_varies(shown)
