"""No way from a job to a model shows its secrets: the tools, MCP and the hook."""

import json
import os
import random
import string
from pathlib import Path

import pytest

from supervisord_agent_client import AsyncClient
from tests.agents.test_harnesses import StandIn
from tests.agents.test_mcp import MODERN, connected
from tests.client.tools.conftest import Agent, write
from tests.harness import printed

KEY = "".join(random.Random(2).choices(string.ascii_letters + string.digits, k=200))
MASKED = "[masked $PAY_KEY]"


def is_masked(shown):
    shown = shown if isinstance(shown, str) else shown.text + json.dumps(shown.structured)
    return MASKED in shown and not any(KEY[at : at + 6] in shown for at in range(len(KEY) - 5))


@pytest.fixture(autouse=True)
def project(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.work))
    Path(".env").write_text(f"PAY_KEY={KEY}\n")


@pytest.fixture
async def agent(sva):
    async with AsyncClient(autostart=False) as client:
        yield Agent(client, shell_wait=40)


@pytest.mark.usefixtures("bubblewrap_works")
def test_the_hook_masks_what_a_sandboxed_job_has_from_login_files_and_from_source(box):
    gate = box.gate("work/gate")  # The sandbox must see it.
    sva = box.serve(shell_wait=0).for_owner("me")
    Path(".bashrc").write_text("export DEPLOY_TOKEN=ghp_4f9A7c1d2e3; echo $DEPLOY_TOKEN")
    harness = StandIn(box, SVA_OWNER="me")
    harness.options = ["--sandbox=workspace", "--session"]
    result = harness.call("shell", {"command": f"source .env; {gate}; echo $DEPLOY_TOKEN $PAY_KEY"})
    assert "printed '[masked $DEPLOY_TOKEN]'" in result["content"][0]["text"]
    job_id = result["structuredContent"]["id"]
    assert not sva.get(job_id).done
    box.stop_daemon()
    gate.open()
    box.start_daemon()
    sva.wait(job_id)
    harness.options = []
    assert f"<summary>[masked $DEPLOY_TOKEN] {MASKED}</summary>" in harness.hook("Stop")[2]


async def test_every_view_of_a_running_job_is_masked(agent, gate):
    hasty = Agent(agent.client, session=True, shell_wait=0.01)
    lines = 'for i in {1..99}; do echo "error $i: $(yes $PAY_KEY | head -30 | xargs)"; done'
    job = (
        await hasty("shell", command=f"source .env && {lines} && echo $PAY_KEY end && {gate}")
    ).job
    printed(job, " end")
    assert is_masked(await agent("job_wait", job_ids=[job.id], until="error 7:"))
    for part in ({}, {"offset": 100}, {"line": 5}, {"tail": 3}, {"grep": KEY[50:60], "context": 1}):
        assert is_masked(await agent("job_output", job_id=job.id, **part)), part
    assert is_masked(await agent("job_cancel", job_id=job.id))


async def test_an_env_file_that_no_shell_has_loaded_is_masked(agent):
    assert is_masked(await agent("shell", command="cat .env"))
    os.mkdir("api")
    write("api/.env", f"PAY_KEY={KEY[::-1]}\n")
    result = await agent("shell", command="cd api && (source .env; echo $PAY_KEY)")
    assert result.structured["tail"] == f"{MASKED}\n"


async def test_the_handle_of_a_command_with_no_session_is_masked(agent, gate):
    command = f"source .env && echo $PAY_KEY end && {gate}"
    assert is_masked(await agent("shell", command=command, ready={"log": " end"}))


@pytest.mark.parametrize("length", [100, 220])
async def test_a_key_in_a_line_that_is_shortened_is_masked_first(agent, length):
    write(".env", f"PAY_KEY={(KEY * 2)[:length]}")
    lines = 'for i in {1..9}; do printf "%$((23 * i))s" .; yes $PAY_KEY | head -400 | xargs; done'
    result = await agent("shell", command=f". .env; {lines}; seq 9000")
    assert ("Long lines are shortened" in result.text, is_masked(result)) == (True, True)


async def test_secrets_are_masked_by_name_and_inside_values_but_other_keys_are_shown(agent):
    secrets = {
        "MYSQL_PWD": "hunter2-Zq7",
        "STRIPE_SECRET_KEY_LIVE": "sk_live_4eC39HqLyjWDZq7",
        "REMOTE": "https://ghp_4f9A7c1d2e3b8Zq7@example.com/a.git",
        "JDBC": "jdbc:mysql://db/app?password=S3cr3t-Zq7",
        "AWS_SECRET_ACCESS_KEY": "/JalrXUtnFEMI/K7MDENG/bPxRfiZq7",
        "DB_PASSWORD": "pa$$word-Zq7",
    }
    ordinary = {"SORT_KEY": "created_at", "CACHE_KEY": "build-linux-x64"}
    tools = Agent(agent.client, extra_env=secrets | ordinary, shell_wait=40)
    command = f"echo select $SORT_KEY $CACHE_KEY; export -p | grep -wE '{'|'.join(secrets)}'"
    shown = (await tools("shell", command=command)).structured["tail"]
    assert shown.startswith("select created_at build-linux-x64\n")
    assert [name for name in secrets if f"[masked ${name}]" not in shown] == []
    assert "Zq7" not in shown


async def test_a_service_that_a_person_started_is_masked_for_any_model(box, agent, gate):
    write("Procfile", f"api: echo key $PAY_KEY; {gate}\n")
    assert box.cli("up", "--detach").returncode == 0
    (job,) = await agent.client.list(all_owners=True)
    printed(job, KEY)
    stranger = Agent(agent.client.for_owner("model"))
    assert is_masked(await stranger("job_output", job_id=job.id))


async def test_a_fail_pattern_and_a_terminal_show_no_part_of_a_secret(agent):
    command = ". .env; echo $(yes $PAY_KEY | head -20) boom; sleep 99"
    ready = {"log": "never", "fail": "boom"}
    assert is_masked(await agent("shell", command=command, service=True, name="s", ready=ready))
    draws = r'. .env; printf "\e[?1049h\e[2;100H%s\n" $PAY_KEY; read -p "Use $PAY_KEY? "'
    assert is_masked(await agent("shell", command=draws, pty=True))


async def test_the_tools_own_secret_is_masked_in_a_job_that_never_had_it(agent, sva):
    os.rename(".env", "unread.sample")  # So that only the tools know it.
    job = sva.run("cat unread.sample", wait=None)
    tools = Agent(agent.client, extra_env={"PAY_KEY": KEY})
    assert is_masked(await tools("job_output", job_id=job.id))


async def test_a_command_or_input_that_holds_a_mask_is_refused(box, agent):
    view = (await agent("shell", command="source .env; cat .env")).structured["tail"]
    rewrite = f"cat > .env <<'EOF'\n{view}PORT=80\nEOF"
    shell = (await agent("shell", command="bash --norc", pty=True)).job
    for refused in (
        await agent("shell", command=rewrite),
        await agent("job_send", job_id=shell.id, input=f"{rewrite}\n"),
    ):
        assert (refused.is_error, "real value" in refused.text) == (True, True), refused.text
    assert (box.work / ".env").read_text() == f"PAY_KEY={KEY}\n"
    unmasked = Agent(agent.client, mask_secrets=False, shell_wait=40)
    assert (await unmasked("shell", command=f"echo '{MASKED}'")).job.ok


async def test_resources_are_masked_with_secrets_that_the_server_never_had(sva):
    options = {"env": os.environ | {"PAY_KEY": KEY}, "labels": {"key": KEY}, "wait": None}
    job = sva.for_owner("me").run(f"yes {KEY} | head -400 | tr -d '\\n'", **options)
    async with connected(MODERN, "--owner=me") as harness:
        (listed,) = (await harness.client.list_resources()).resources
        assert is_masked(listed.name)
        assert is_masked(json.dumps(await harness.read(f"sva://jobs/{job.id}")))
