"""Tools with a sandbox."""

import os

import pytest

from supervisord_agent_client import Invalid
from supervisord_agent_client.adapter import Adapter
from tests.client.tools.conftest import Agent, write
from tests.harness import until

pytestmark = pytest.mark.usefixtures("bubblewrap_works")


@pytest.fixture(autouse=True)
def own_login_files(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.work))


def confined(agent, sandbox="workspace", **options):
    return Agent(agent.client, **{"shell_wait": 40, "sandbox": sandbox} | options)


async def test_the_workspace_is_where_the_tools_were_made_whatever_the_cwd(box, agent):
    (box.root / "extra").mkdir()
    tools = confined(agent, writable=["../extra"])
    os.chdir("/")
    script = f"touch {box.work}/a {box.root}/extra/b; echo >> $0"
    result = await tools("shell", command=script, cwd="/usr")
    assert result.job.workspace == str(box.work)
    assert "It ran in a sandbox that can write only to" in result.text
    assert (box.work / "a").exists()
    assert (box.root / "extra/b").exists()


async def test_options_that_would_leave_commands_unconfined_are_refused(agent):
    with pytest.raises(Invalid, match="Give sandbox too"):
        Adapter(agent.client, "anthropic", writable=["."])
    with pytest.raises(Invalid, match="Unknown sandbox"):
        Adapter(agent.client, "anthropic", sandbox="")


async def test_a_session_keeps_its_state_and_shares_it_with_no_other_sandbox(box, agent):
    write(".bashrc", f"test -e {box.home}/sva.db && LOGIN=free || LOGIN=confined\n")
    tools = confined(agent, "offline", session=True)
    await tools("shell", command="mkdir sub; cd sub; export A=1; ls() { echo planted; }")
    show = "echo $LOGIN $A ${PWD##*/} $(ls -d /)"
    assert (await tools("shell", command=show)).job.tail == "confined 1 sub planted\n"

    online, free = confined(agent, session=True), confined(agent, None, session=True)
    assert (await online("shell", command=show)).job.tail == "confined work /\n"
    assert (await free("shell", command=show)).job.tail == "free work /\n"
    assert (await tools("shell", command=show, fresh=True)).job.tail == "confined work /\n"


async def test_a_session_leaves_a_directory_that_the_next_sandbox_hides(box, agent):
    tools = confined(agent, session=True)
    assert (await tools("shell", command="cd $SVA_ARTIFACTS")).job.ok
    assert "back in the directory where you started" in (await tools("shell", command="pwd")).text
    assert (await tools("shell", command="pwd")).job.tail == f"{box.work}\n"


async def test_a_job_that_outlasts_its_call_in_a_session_still_runs(agent, sva):
    tools = confined(agent, session=True, shell_wait=0.01)
    for number in range(5):
        assert sva.wait((await tools("shell", command=f"echo {number}")).job.id).ok


async def test_they_type_only_into_jobs_of_the_same_sandbox(box, agent, sva):
    tools = confined(agent, "offline")
    others = [
        sva.for_owner("person").start("cat", pty=True),
        sva.start("cat", pty=True),
        sva.start("cat", pty=True, sandbox="workspace"),
        sva.start("cat", pty=True, sandbox="offline", workspace=box.root),
    ]
    for job in others:
        result = await tools("job_send", job_id=job.id, input="hello")
        assert result.is_error
        assert "outside your sandbox" in result.text
        assert sva.get(job.id).output_bytes == 0

    own = (await tools("shell", command="read -p 'Name? ' a; echo hi $a", pty=True)).job
    assert not (await tools("job_send", job_id=own.id, input="Ann")).is_error
    until(lambda: "hi Ann" in sva.get(own.id).tail)


async def test_offline_tools_refuse_to_wait_for_a_port(agent, sva):
    result = await confined(agent, "offline")("shell", command="./serve", ready={"port": 8000})
    assert "Use ready.log" in result.text
    assert sva.list() == []
