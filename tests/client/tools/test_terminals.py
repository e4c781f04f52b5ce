"""Menus, keys, pasted text and watchers, through the agent tools.

The stand-ins write what create-vite, Vite, Node's REPL and esbuild write, and wait as they do.
"""

import asyncio
import sys
from pathlib import Path

import pytest

from tests.client.tools.conftest import Agent
from tests.harness import printed

EVENT_LOOP = r"""
import os, select, sys, time, tty
def say(text):
    os.write(1, text.replace("\n", "\r\n" if os.isatty(1) else "\n").encode())
def key(seconds=None):
    if select.select([0], [], [], seconds)[0]:
        return os.read(0, 3) or sys.exit()
if os.isatty(0):
    tty.setraw(0)
"""
MENU = r"""
def choose(question, options):
    row = 0
    def rows():
        return "".join(f"│  {'○●'[n == row]} {each}\n" for n, each in enumerate(options)) + "└\n"
    say(f"\x1b[?25l◆  {question}\n{rows()}")
    while key() != b"\r":
        row += 1
        say(f"\x1b[999D\x1b[{len(options) + 2}A\x1b[1B\x1b[J{rows()}")
    say(f"\x1b[999D\x1b[{len(options) + 2}A\x1b[J◇  {question}\n│  {options[row]}\n\x1b[?25h")
choose("Select a framework:", ["Vanilla", "Vue", "React"])
say("\x1b[?25l")
for frame in "◒◐◓◑" * 2:
    say(f"\x1b[999D\x1b[J{frame} Fetching")
    key(0.08)
say("\x1b[999D\x1b[J\x1b[?25h")
choose("Select a variant:", ["TypeScript", "JavaScript"])
"""
DEV_SERVER = r"""
say("press h to show help\n")
while True:
    if key().startswith(b"h"):
        say("Shortcuts\n")
"""
ANIMATION = r"""
say("\x1b[?1049h\x1b[?25l")
presses = 0
while True:
    say(f"\x1b[Hpresses: {presses} at {time.time()}\n")
    presses += bool(key(0.04))
"""
REPL = r"""
while True:
    say("> ")
    while b"\r" not in key():
        pass
    say("thinking\n")
    key(1.2)
    say("42\n")
"""
BASH = "HISTFILE= INPUTRC=/dev/null PS1='$ ' TERM={} exec bash --norc"
HEREDOC = "cat >got <<E\nall:\n\tcc\tmain.c\nE"


def program(source):
    Path("program.py").write_text(EVENT_LOOP + source)
    return f"{sys.executable} -S program.py"


async def soon(call):
    """Well before the agent's `shell_wait` runs out."""
    return await asyncio.wait_for(call, 25)


async def test_a_menu_is_a_prompt_and_is_shown_as_it_stands(agent):
    first = await soon(agent("shell", command=program(MENU), pty=True))
    assert "WAITING FOR INPUT at '◆  Select a framework:'" in first.text
    moved = await soon(agent("job_send", job_id=first.job.id, keys=["down", "down"]))
    menu = "◆  Select a framework:\n│  ○ Vanilla\n│  ○ Vue\n│  ● React\n└\n"
    assert (moved.structured["tail"], moved.job.prompts) == (menu, 1)
    second = await soon(agent("job_send", job_id=first.job.id, keys=["enter"]))
    assert second.job.prompt == "◆  Select a variant:"
    assert "│  React\n◆  Select a variant:\n│  ● TypeScript" in second.text
    assert (await agent("job_send", job_id=first.job.id, keys=["enter"])).job.ok


async def test_keys_return_once_a_server_has_replied_or_has_ignored_them(agent, hasty):
    job = (await hasty("shell", command=program(DEV_SERVER), pty=True)).job
    printed(job, "press h")
    helped = await soon(agent("job_send", job_id=job.id, input="h"))
    assert "Shortcuts" in helped.text
    assert not helped.job.needs_input
    assert not (await soon(agent("job_send", job_id=job.id, keys=["up"]))).is_error


async def test_a_screen_that_never_keeps_still_does_not_hold_the_call(agent):
    job = (await soon(agent("shell", command=program(ANIMATION), pty=True))).job
    assert "presses: 1" in (await soon(agent("job_send", job_id=job.id, keys=["up"]))).text


async def test_a_command_that_goes_silent_at_a_prompt_is_waited_for(agent):
    job = (await agent("shell", command=program(REPL), pty=True)).job
    answer = await agent("job_send", job_id=job.id, input="go")
    assert answer.structured["tail"] == "thinking\n42\n> "


@pytest.mark.parametrize("terminal", ["xterm", "dumb"])  # With and without bracketed paste.
async def test_tabs_and_long_lines_reach_bash_whole(agent, box, terminal):
    job = (await agent("shell", command=BASH.format(terminal), pty=True)).job
    await agent("job_send", job_id=job.id, input=HEREDOC)
    await agent("job_send", job_id=job.id, input=f"echo {'x' * 6000} >>got")
    await agent("job_send", job_id=job.id, input="cat >>go\t", enter=True)  # This tab completes.
    await agent("job_send", job_id=job.id, input="a\tb" + "y" * 6000)
    await agent("job_send", job_id=job.id, keys=["ctrl-d"])
    got = (box.work / "got").read_text()
    assert got == f"all:\n\tcc\tmain.c\n{'x' * 6000}\na\tb{'y' * 6000}\n"


async def test_tabs_for_a_busy_shell_are_refused_unless_they_made_it_busy(agent, gate):
    job = (await agent("shell", command=BASH.format("xterm"), pty=True)).job
    tools = Agent(agent.client, shell_wait=0.01).tools
    slow = {"job_id": job.id, "input": f"{HEREDOC}\necho wor''king; {gate}; echo do''ne"}
    await tools.call("job_send", slow, key="first")
    printed(job, "working")
    assert not (await tools.call("job_send", slow, key="first")).is_error
    refused = await tools.call("job_send", slow | {"input": "echo\tlate"}, key="second")
    assert refused.is_error
    assert "Nothing was typed" in refused.text
    gate.open()
    output = printed(job, "done")
    assert (output.count("working"), output.count("late")) == (1, 0)


async def test_a_command_that_wanted_a_terminal_gets_a_hint(agent):
    for command, wanted in {
        program(MENU): True,
        "printf 'package name: (app) '; read": True,
        "touch a; rm -i a": True,
        "echo 'Continue? [Y/n] Abort.'; exit 1": True,
        f"{sys.executable} -Sc 'input()'": True,
        "stty size": True,
        "echo 'the input device is not a TTY'; exit 1": True,
        r"printf '\e[?1049h~\e[?1049lError reading input\n'; exit 1": True,
        "printf 'no newline'": False,
        "echo 'Results:'; exit 1": False,
        "echo 'Is this not a terminal? [y/n]'; echo fine": False,
        r"printf '\e[?25lBuilding:\n\e[?25h\e[31mfailed\e[m\n'; exit 1": False,
    }.items():
        assert ("pty=true" in (await agent("shell", command=command)).text) == wanted, command


async def test_a_service_that_reads_its_input_needs_it_only_at_a_prompt(agent, hasty):
    async def serve(name, command):
        return (await hasty("shell", command=command, service=True, name=name)).job

    watchers = [
        await serve("built", "echo '[watch] build finished, watching for changes...'; cat"),
        await serve("silent", "cat"),
    ]
    printed(watchers[0], "watching")
    job = await agent.client.wait_any([each.id for each in watchers], 1, or_input=True)
    assert (job.state, job.needs_input) == ("running", False)
    assert await agent.tools.take_news() == []

    for name, command in {
        "line": "printf 'Port: '; read",
        "question": "echo 'Use another port? (Y/n)'; read",
        "menu": program(MENU),
    }.items():
        job = await serve(name, command)
        assert (await agent.client.wait(job.id, 30, or_input=True)).needs_input, name
