"""What a result says beside the job's state and output, and what it keeps from the model."""

import json
import os
import re
import shutil
import sys

import pytest

from supervisord_agent_client.tools import AgentTools
from tests.client.tools.conftest import Agent, write
from tests.harness import alive, output_of, printed, until
from tests.needs import require

SERVER = (
    f"{sys.executable} -c \"import socket, time; s = socket.create_server(('127.0.0.1', 0)); "
    "print('up'); time.sleep(999)\""
)
TOKEN = "ghp_4f9A&b7c1d2e3"


@pytest.mark.parametrize("session", [False, True])
async def test_a_plain_command_gets_no_remark(agent, session, monkeypatch, box):
    monkeypatch.setenv("HOME", str(box.work))
    result = await Agent(agent.client, session=session, shell_wait=40)("shell", command="echo hi")
    assert re.fullmatch(r"Job \w+ succeeded with exit code 0 after [\d.]+ s\.\nhi", result.text)


@pytest.mark.parametrize("session", [False, True])
def test_the_definitions_stay_small(agent, session):
    tools = AgentTools(agent.client, session=session).definitions
    compact = json.dumps([tool[:3] for tool in tools], separators=(",", ":"))
    assert (len(tools), len(compact) < 4300) == (6, True)  # At 4 characters for each token.


@pytest.mark.parametrize(
    ("command", "remark"),
    [
        ("./suite | tail -5", "`./suite` failed with exit code 3"),
        ("./suite 2>&1 |& cat | tail -5; echo 'a | b'", "`./suite` failed with exit code 3"),
        ("cd . && echo | ./suite |\n tail", "`./suite` failed with exit code 3"),
        ("true; (./suite) | tail", "stage 1 failed with exit code 3"),
        ("set -eu; ./suite | cat; true | true", "`./suite` failed with exit code 3"),
        ("trap : EXIT; ./suite | cat", "`./suite` failed with exit code 3"),
        ("for i in {1..2000}; do :; done; ./suite | cat", "stage 1 failed with exit code 3"),
        (
            "false | cat; ./suite | cat | cat",
            "`false` failed with exit code 1 and `./suite` failed with exit code 3",
        ),
        (
            "./suite | cat; sh suite | cat",
            "`./suite` failed with exit code 3 and `sh` failed with exit code 3",
        ),
        ("./suite | cat; echo | cat | cat", "`./suite` failed with exit code 3"),
        ("yes | head -1", None),
        ("echo | grep x | cat", None),
        ("echo | cat; false || true", None),
    ],
)
async def test_a_failed_stage_of_a_pipeline_is_named(agent, command, remark):
    write("suite", "exit 3")
    os.chmod("suite", 0o700)
    result = await agent("shell", command=command)
    assert result.job.exit_code == 0
    assert re.findall(r"Inside a pipeline, (.*)\.", result.text) == [remark] * bool(remark)


async def test_a_script_runs_the_same_while_its_pipelines_are_watched(agent, monkeypatch):
    write("mine", "MINE=1")
    monkeypatch.setenv("BASH_ENV", os.getcwd() + "/mine")
    write(
        "script",
        script
        := "false | true; echo ${PIPESTATUS[*]} $?; : last; echo $_ $LINENO $MINE $BASH_ENV\n"
        "[[ ab =~ (b) ]]; echo ${BASH_REMATCH[1]}; ls /proc/self/fd; set -x; echo | cat; exit 5",
    )
    plain = await agent.client.run(script, wait=None)
    result = await agent("shell", command=script)
    assert sorted(result.job.tail.splitlines()) == sorted(plain.tail.splitlines())
    assert result.job.exit_code == 5


async def test_output_that_a_pipe_holds_back_is_explained(hasty, gate):
    piped = await hasty("shell", command=f"{{ echo step 1; {gate}; }} | tail -5", name="piped")
    await hasty("shell", command=f"echo step 1; {gate}", name="plain")
    assert "piped to `tail`, which holds" in await eventually(hasty, "piped", "holds", piped)
    assert "holds" not in (await hasty("job_output", job_id="plain")).text


async def eventually(agent, name, text, result=None):
    for _ in range(100):
        if result and text in result.text:
            break
        result = await agent("job_wait", job_ids=[name], wait=0.3)
    return result.text


@pytest.mark.parametrize("command", [SERVER, "timeout 99 tail -f log"])
async def test_a_task_that_serves_or_watches_is_not_awaited_for_ever(hasty, command):
    write("log", "Watching\n")
    await hasty("shell", command=command, name="it")
    text = await eventually(hasty, "it", "will not end")
    assert re.search("will not end.*job_cancel.*Do not start it again", text)
    assert "not its result" not in text


async def test_advice_about_a_job_comes_once(agent, hasty, gate, monkeypatch):
    monkeypatch.setenv("DEMO_API_TOKEN", TOKEN)
    handle = await hasty("shell", command=f"{{ echo step 1; {gate}; }} | tail -5", name="build")
    texts = list({handle.text, await eventually(hasty, "build", "holds", handle)})
    texts += [(await hasty("job_wait", wait=0)).text for _ in range(3)]
    texts += [(await agent("shell", command="echo $DEMO_API_TOKEN")).text for _ in range(3)]
    for advice in "not its result", "holds it back", "`after`", "Secrets are masked":
        assert "".join(texts).count(advice) == 1, advice


async def test_after_orders_two_calls_and_an_overlap_is_pointed_out(agent, hasty, gate):
    build = await hasty("shell", command=f"{gate}; echo new > built", name="build")
    await hasty("shell", command=SERVER, service=True, name="db")
    beside = await agent("shell", command="echo beside")
    assert re.findall(r"while job (\w+) \(build\) ran", beside.text) == [build.job.id]
    assert "while job" not in (await agent("shell", command="true", cwd="/usr")).text
    ship = await hasty("shell", command="cat built", after="build")
    assert "STILL QUEUED" in ship.text
    assert "while job" not in ship.text
    gate.open()
    assert (await agent("job_wait", job_ids=ship.job.id)).structured["tail"] == "new\n"
    assert "while job" not in (await agent("shell", command="echo alone")).text


async def test_only_a_task_at_work_counts_as_an_overlap(agent, sva, gate):
    sva.start("echo later", delay="1d")
    sva.start(f"{gate}", service=True, name="db")
    assert "while job" not in (await agent("shell", command="true")).text
    task = sva.start(f"{gate}; true")
    assert f"while job {task.id} (" in (await agent("shell", command="true")).text


async def test_git_opens_no_editor_and_says_so_but_can_be_scripted(agent, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "user.name", "VALUE_0": "Inherited"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    await agent(
        "shell",
        command="git init -q; git config user.email a@localhost; git config sequence.editor vim\n"
        "for n in 1 2 3 4; do git commit -q --allow-empty -m $n; done",
    )
    rebased = await agent("shell", command="git rebase -i HEAD~2")
    assert (rebased.job.ok, "No editor was opened" in rebased.text) == (True, True)
    drop = "'sed -i 1s/pick/drop/'"
    await agent("shell", command=f"git -c sequence.editor={drop} rebase -i HEAD~1")
    await agent("shell", command=f"GIT_EDITOR={drop} git rebase -i HEAD~1")
    log = await agent("shell", command="git log --format='%s %an'")
    assert log.job.tail == "2 Inherited\n1 Inherited\n"


async def test_our_variables_cause_no_warning(agent):
    require(shutil.which("node"), "Node.js")
    result = await agent("shell", command="FORCE_COLOR=1 node -e 'console.log(1)'")
    assert result.structured["tail"] == "1\n"


async def test_secrets_are_masked_for_the_model_but_not_in_the_file(
    agent, hasty, gate, monkeypatch
):
    monkeypatch.setenv("DEMO_API_TOKEN", TOKEN)
    result = await agent("shell", command="env | grep DEMO_")
    assert result.structured["tail"] == "DEMO_API_TOKEN=[masked $DEMO_API_TOKEN]\n"
    assert TOKEN in output_of(result.job)

    late = await hasty("shell", command=f"{gate}; echo $DEMO_API_TOKEN")
    gate.open()
    await agent.client.wait(late.job.id)
    notified = await agent("job_list")
    assert "<summary>[masked $DEMO_API_TOKEN]" in notified.text
    found = await agent("job_output", job_id=result.job.id, grep="DEMO")
    for each in (result, notified, found):
        assert "b7c1" not in each.text + repr(each.structured)
    await hasty("shell", command=f"flock . flock . : {'x' * 272} {TOKEN}")
    assert TOKEN[:6] not in (await agent("job_list")).text
    unmasked = Agent(agent.client, mask_secrets=False)
    assert TOKEN in (await unmasked("job_output", job_id=result.job.id, line=1)).text


async def test_a_secret_that_a_session_has_loaded_is_masked(agent, box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.work))
    write(".env", f"export SIGNING_KEY=$'-- begin --\\n{TOKEN}'")
    session = Agent(agent.client, session=True, shell_wait=40)
    result = await session("shell", command='. .env; echo "$SIGNING_KEY"')
    later = await Agent(agent.client)("job_output", job_id=result.job.id, grep="ghp")
    assert [TOKEN in each.text for each in (result, later)] == [False, False]
    assert "[masked $SIGNING_KEY]" in later.text


async def test_leftovers_are_named_listed_and_confirmed_when_stopped(agent):
    left = await agent("shell", command="sleep 991 &")
    (pid,) = left.job.leftover_pids
    assert f"(`sleep 991` as PID {pid}), which job_cancel ends" in left.text
    shared = await agent("shell", command="setsid sleep 992 &")
    assert re.search("daemon .`sleep 992`.*may share", shared.text)
    assert "job_cancel" not in shared.text
    for n in range(11):
        await agent.client.run(f"echo {n}")

    assert re.search("(?s)still running:.*sleep 992.*sleep 991", (await agent("job_list")).text)
    stopped = await agent("job_cancel", job_id=left.job.id)
    assert (f"Stopped `sleep 991` as PID {pid}." in stopped.text, alive(pid)) == (True, False)
    assert "It left" not in stopped.text
    until(lambda: not os.path.exists(f"{os.environ['SVA_HOME']}/keepers/{left.job.id}"))
    assert "sleep 991" not in (await agent("job_list")).text
    assert "nothing was stopped" in (await agent("job_cancel", job_id=left.job.id)).text


async def test_a_name_means_the_unfinished_job(agent, hasty, gate):
    slow = await hasty("shell", command=f"{gate}", name="x")
    await agent("shell", command="true", name="x")
    assert (await agent("job_output", job_id="x")).job.id == slow.job.id
    cancelled = await agent("job_cancel", job_id="x")
    assert (cancelled.job.id, cancelled.job.state) == (slow.job.id, "cancelled")


async def test_a_server_that_turns_the_check_away_is_reported_early(agent):
    write(
        "server.py",
        "import http.server as h\n"
        "class Locked(h.BaseHTTPRequestHandler):\n"
        "    def do_GET(self): self.send_error(401)\n"
        "server = h.HTTPServer(('127.0.0.1', 0), Locked)\n"
        "print('port', server.server_port); server.serve_forever()",
    )
    start = {"command": f"{sys.executable} server.py", "service": True, "name": "api"}
    port = (await agent("shell", **start, ready={"log": "port"})).job.tail.split()[1]
    patient = Agent(agent.client, max_wait="1h")
    result = await patient("shell", **start, ready={"http": f"localhost:{port}"})
    assert re.search("NOT READY.*status 401", result.text)


async def test_a_wait_that_ends_inside_the_call_is_allowed(agent):
    assert (await agent("shell", command="touch a; sleep 2.1; touch b")).job.ok
    assert (await agent("shell", command="tail -f a", timeout=0.2)).job.state == "timed_out"
    for command, timeout in [("sleep 6; sleep 6", None), ("sleep 30", 60), ("tail -f a", 600)]:
        assert "Refused" in (await agent("shell", command=command, timeout=timeout)).text


async def test_arguments_are_taken_as_models_write_them(agent):
    ready = {"log": "", "port": 0, "http": None}
    strict = await agent("shell", command="echo hi", name="x", timeout=0, ready=ready, after=[])
    assert (strict.job.ok, strict.job.timeout) == (True, 7200)
    for arguments in ({"job_id": "x"}, {"job_ids": "x"}, {"job_ids": '["x"]', "timeout": 5}):
        assert (await agent("job_wait", **arguments)).job.id == strict.job.id
    assert (await agent("job_output", job_ids=["x"], line=0, tail=0)).job.id == strict.job.id
    assert "is in seconds" in (await agent("shell", command="true", timeout=120000)).text
    assert "is in seconds" not in (await agent("shell", command="true", timeout=3600)).text


async def test_a_service_keeps_its_input_open(hasty):
    service = await hasty("shell", command="echo up; cat; echo exits", service=True, name="watch")
    printed(service.job, "up")
    assert not (await hasty.client.wait(service.job.id, wait=0.3)).done


async def test_a_paused_job_is_called_paused_and_is_not_waited_for(agent, sva):
    job = sva.pause(sva.start("sleep 99").id)
    waited = await agent("job_wait")
    assert "is PAUSED" in waited.text
    assert f"`sva resume {job.id}`" in waited.text
    assert (waited.structured["state"], waited.structured["paused"]) == ("running", True)
    assert "is PAUSED" in (await agent("job_list")).text


async def test_after_does_not_go_on_from_a_failed_stage(agent, hasty, gate):
    await hasty("shell", command=f"{gate}; sh -c 'exit 2' | tail", name="make")
    await hasty("shell", command="touch deployed", after="make", name="deploy")
    gate.open()
    skipped = await agent("job_wait", job_ids=["deploy"])
    assert re.search("was skipped.*`sh` failed with exit code 2", skipped.text)
    assert skipped.job.pid is None


async def test_the_model_hears_what_a_person_did_to_its_job(box, agent, hasty, gate):
    job = (await hasty("shell", command=f"echo 'error: old'; seq 3000; {gate}", name="it")).job
    printed(job, "3000")
    new = box.json("restart", "--reason", "wrong branch", job.id)
    (note,) = (await agent("job_list")).structured["notifications"]
    assert re.search(f"by user .* `sva restart`.* job {new['id']}.*wrong branch", note)
    assert "error: old" not in note.partition("<summary>")[2]


async def test_a_services_open_input_is_no_pipeline(agent):
    write("feed", "up\n")
    served = await agent(
        "shell", command="tail -f feed; :", service=True, name="a", ready={"log": "up"}
    )
    assert served.job.usage.held_by is None


async def test_a_public_address_is_no_secret(agent):
    write("a.js", source := 'const tokenAddress = "0x6B175474E89094C44Da98b954EedeAC495271d0F"\n')
    assert (await agent("shell", command="cat a.js")).job.tail == source
