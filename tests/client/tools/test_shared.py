"""Tools for agents that cannot be told apart, such as Gemini CLI's and its subagents."""

import pytest

from supervisord_agent_client import AsyncClient
from supervisord_agent_client.tools import AgentTools


@pytest.fixture
async def tools(box, sva):
    (box.root / ".bashrc").write_text("greet() { echo hello; }")
    async with AsyncClient(sva.owner) as client:
        yield AgentTools(client, shared=True, shell_wait=40, extra_env={"HOME": str(box.root)})


async def handed_over(tools, name, **arguments):
    result = await tools.draft(name, arguments, {})
    tools.confirm(result.seen)
    return result


async def test_each_command_starts_from_the_login_files_alone(box, tools):
    first = await handed_over(tools, "shell", command="cd /; export MARK=1")
    assert "does not last" in first.text
    second = await handed_over(tools, "shell", command="greet; echo $PWD$MARK")
    assert second.structured["tail"] == f"hello\n{box.work}\n"


async def test_only_a_wait_that_names_a_job_takes_its_result(sva, tools):
    job = sva.wait(sva.start("echo verdict-$((6*7))").id)
    for name, arguments in ("shell", {"command": "true"}), ("job_list", {}), ("job_wait", {}):
        result = await handed_over(tools, name, **arguments)
        assert f"These jobs have news: {job.id}." in result.text
        assert "verdict-42" not in result.text
    for name in ("job_output", "job_cancel"):
        await handed_over(tools, name, job_id=job.id)
    assert [each.id for each in await tools.take_news()] == [job.id]
    tools.tell_again()
    assert "verdict-42" in (await handed_over(tools, "job_wait", job_ids=[job.id])).text
    assert await tools.take_news() == []


async def test_the_model_is_told_that_a_wait_needs_ids(tools):
    schemas = {each.name: each.schema for each in tools.definitions}
    assert schemas["job_wait"]["required"] == ["job_ids"]
    assert "fresh" not in schemas["shell"]["properties"]
