"""INT before TERM, and a Ctrl-C with no terminal: a hung program says where it is."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from supervisord_agent.keeper import interruption
from supervisord_agent.system import processes
from supervisord_agent_client import AsyncClient, Invalid
from supervisord_agent_client.tools import AgentTools
from tests.harness import alive, keeper_of, named, printed, until
from tests.needs import require

PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider"
SUITE = """
import time

def test_fails():
    assert 1 + 1 == 3

def test_hangs():
    open("hung", "w").close()
    time.sleep(99)
"""
# Like pytest, it takes a moment for its report and then exits by itself. A second INT spoils that.
RUNNER = """
import sys, time
try:
    open("hung", "w").close()
    time.sleep(99)
except KeyboardInterrupt:
    time.sleep(0.2)
    sys.exit(print("the report"))
"""
RUN = f"{os.path.realpath(sys.executable)} -S runner.py"


@pytest.fixture(autouse=True)
def project(box):
    Path("test_suite.py").write_text(SUITE)
    Path("runner.py").write_text(RUNNER)
    Path("Makefile").write_text(f"test:\n\t@{RUN}; touch next\n")
    Path("script").write_text(f"#!/bin/sh\n{RUN}\ntouch next\n")
    os.chmod("script", 0o700)


@pytest.fixture
async def tools(sva):
    async with AsyncClient(autostart=False) as client:
        yield AgentTools(client, shell_wait=40)


def hung(sva, command, **options):
    job = sva.start(command, **options)
    until(Path("hung").exists)
    return job


def cancel(sva, job, grace=60):
    job = sva.cancel(job.id, grace, interrupt=True)
    assert job.state == "cancelled"
    return job.tail


async def ctrl_c(tools, job):
    return await tools.call("job_send", {"job_id": job.id, "keys": ["ctrl-c"]})


@pytest.mark.parametrize("pipe", ["", pytest.param("2>&1 | tail -20", marks=pytest.mark.slow)])
def test_a_hung_pytest_shows_its_failures_and_the_line_that_hung(sva, pipe):
    told = cancel(sva, hung(sva, f"{PYTEST} {pipe}; touch next"))
    assert "assert (1 + 1) == 3" in told
    assert "test_suite.py:9: KeyboardInterrupt" in told
    assert "next" not in os.listdir()


@pytest.mark.slow
def test_so_does_one_with_workers_show_its_failures(sva):
    printed(job := hung(sva, f"{PYTEST} -n1"), "F")
    assert "assert (1 + 1) == 3" in cancel(sva, job)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (f"{RUN} | cat | tail -1 && touch next", {}),
        (f"({RUN}; touch next) | tail", {"watch_pipelines": True}),
        (f"for _ in 1 2; do timeout 99 {RUN}; done", {}),
        ("./script", {}),
        ("make", {}),
        (f"echo input | {RUN}", {}),
        (f"{RUN} | tail", {"pty": True}),
        (f"{RUN} | tail", {"sandbox": "workspace"}),
    ],
)
def test_the_report_gets_out_and_no_next_command_starts(sva, command, options):
    if "sandbox" in options or command == "make":
        require(shutil.which("make") and shutil.which("bwrap"), "make and bubblewrap")
    told = cancel(sva, hung(sva, f"{command}\ntouch next", **options))
    assert "the report" in told.splitlines()
    assert "next" not in os.listdir()


def test_a_paused_job_reports_too_and_its_trap_runs_afterwards(sva):
    job = hung(sva, f"trap 'sleep 0.2; echo cleaned up; exit' TERM; {RUN}; touch next")
    sva.pause(job.id)
    assert "the report\ncleaned up" in cancel(sva, job)


def test_node_hears_it(sva):
    require(shutil.which("node"), "Node.js")
    program = (
        'process.on("SIGINT", () => { console.log("the report"); process.exit(1) });'
        'setInterval(() => {}, 1e3); fs.writeFileSync("hung", "")'
    )
    assert "the report" in (cancel(sva, hung(sva, f"node -e '{program}' | tail")))


def test_a_plain_cancel_and_a_job_at_a_prompt_get_no_int(sva):
    assert sva.cancel(hung(sva, RUN).id).tail == ""
    repl = sva.start([sys.executable, "-qS"], pty=True)
    assert sva.wait(repl.id, or_input=True).needs_input
    with pytest.raises(Invalid, match="only one"):
        sva.cancel(repl.id, signal="HUP", interrupt=True)
    assert "KeyboardInterrupt" not in cancel(sva, repl)


def test_nothing_waits_for_a_program_that_ignores_int(sva):
    job = hung(sva, "sleep 99 & touch hung; wait")
    until(lambda: named("sleep"))

    def members():
        return processes.descendants([keeper], processes.living_children(), None)

    keeper = keeper_of(job)
    assert list(interruption.interrupt(members, job.pid, grace=5)) == []
    assert (sva.wait(job.id).exit_code, named("sleep")) == (143, [])


@pytest.mark.slow
def test_term_and_kill_follow_and_a_pipe_still_gives_up_what_it_has(sva):
    Path("runner.py").write_text(
        "import signal, time\n"
        "for each in 2, 15: signal.signal(each, lambda n, _: print('got', n, flush=True))\n"
        "open('hung', 'w').close(); time.sleep(99)",
    )
    assert "got 2\ngot 15" in cancel(sva, job := hung(sva, RUN), grace=5)
    assert not alive(job.pid)
    os.unlink("hung")
    command = "trap '' INT; (echo so far; touch hung; sleep 99) | tail"
    assert "so far" in cancel(sva, hung(sva, command))


@pytest.mark.slow
def test_a_time_limit_interrupts_only_a_job_that_asks_for_that(sva):
    plain, asking = (sva.start(RUN, timeout=3, interrupt_at_timeout=each) for each in (False, True))
    assert [(job.state, job.tail) for job in map(sva.wait, (plain.id, asking.id))] == [
        ("timed_out", ""),
        ("timed_out", "the report\n"),
    ]


@pytest.mark.parametrize("command", [RUN, f"timeout 99 {RUN}", f"{RUN} | tail && touch next"])
async def test_ctrl_c_needs_no_terminal(sva, tools, command):
    result = await ctrl_c(tools, job := hung(sva, command))
    assert (result.is_error, "the report" in result.text) == (False, True)
    assert sva.wait(job.id).done
    assert "next" not in os.listdir()
    assert "Nothing was sent" in (await ctrl_c(tools, job)).text


async def test_a_job_that_handles_ctrl_c_goes_on_and_gets_each_one_once(sva, tools):
    job = hung(sva, "trap 'echo reloaded' INT; touch hung; while :; do sleep 99; done")
    for _ in range(2):
        result = await tools.call("job_send", {"job_id": job.id, "input": "\x03"}, key="once")
        assert result.job.state == "running"
    assert printed(job, "reloaded") == "reloaded\n"
    assert (
        "no key but ctrl-c" in (await tools.call("job_send", {"job_id": job.id, "input": "y"})).text
    )
