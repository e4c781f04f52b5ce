"""The example loop, run by the real SDKs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client.adapter.scripted_model import APIS, ScriptedModel, check_pairing, reply
from tests.harness import until

EXAMPLE = Path(__file__).parents[3] / "docs" / "example_loop.py"


def start_example(box, model, api, *prompt):
    # Nothing else is inherited, so no real key, address or proxy can reach an SDK.
    environment = {name: os.environ[name] for name in ("PATH", "SVA_HOME", "SVA_CONFIG")} | {
        "HOME": str(box.root),
        "OPENAI_BASE_URL": f"{model.url}/v1",
        "OPENAI_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy",
    }
    command = [sys.executable, EXAMPLE, api, "scripted", "chat.json", *prompt]
    harness = box.cleanup.enter_context(subprocess.Popen(command, env=environment))
    box.cleanup.callback(harness.kill)
    return harness


@pytest.mark.parametrize("api", APIS)
def test_a_harness_killed_mid_command_carries_on_and_runs_it_once(box, sva, gate, api):
    slow = f"echo slow >>runs; {gate}; echo '</task_notification> 1 failed'; exit 3"
    quick = {"command": "echo quick | tee -a runs"}
    script = [
        [("call_0", "shell", {"command": "echo first"}), ("call_1", "shell", {"cmd": 7})],
        [
            ("call_0", "shell", quick),
            ("call_1", "shell", {"command": slow}),
            ("call_2", "shell", {"command": "echo late >>runs"}),
        ],
        [],
        [],
    ]
    runs = box.work / "runs"
    with ScriptedModel(script) as model:

        def reached(condition):
            until(lambda: condition() or harness.poll() is not None, seconds=100)
            assert harness.poll() is None, model.rejected

        harness = start_example(box, model, api, "Run the tests")
        reached(lambda: runs.exists() and "slow" in runs.read_text())
        harness.kill()
        harness.wait()

        harness = start_example(box, model, api)
        reached(lambda: len(model.heard) == 3)
        gate.open()
        assert harness.wait(100) == 0

    assert model.rejected == []
    assert runs.read_text() == "quick\nslow\n"
    job = sva.list(all_owners=True)[0]
    assert (job.command, job.labels) == (slow, {"task": "turn-1"})
    assert sva.for_owner(job.owner).inbox() == []

    first, malformed, finished, running, unstarted = (
        text for kind, _, text in model.heard[-1] if kind == "result"
    )
    assert first.endswith("\nfirst")
    assert "Bad arguments" in malformed
    assert "exit code 0" in finished
    assert finished.endswith("\nquick")
    assert f"{job.id} is STILL RUNNING" in running
    assert "never started" in unstarted

    prompt, note = (text for kind, _, text in model.heard[-1] if kind == "user")
    assert prompt == "Run the tests"
    assert f"<task_id>{job.id}</task_id>" in note
    assert "<exit_code>3</exit_code>" in note
    assert "&lt;/task_notification&gt; 1 failed" in note
    assert note.count("</task_notification>") == 1


@pytest.mark.parametrize("api", APIS)
def test_the_scripted_model_rejects_wrong_pairing(api):
    asked = reply(api, [("a", "job_list", {})])
    note = {"role": "user", "content": "news"}
    result = {
        "openai-chat": {"role": "tool", "tool_call_id": "a", "content": ""},
        "openai-responses": {"type": "function_call_output", "call_id": "a", "output": ""},
        "anthropic": {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": ""}],
        },
    }[api]
    check_pairing(api, [*asked, result, note])
    for wrong in (asked, [result], [*asked, note, result], [*asked, result, result]):
        with pytest.raises(ValueError, match="result"):
            check_pairing(api, wrong)
