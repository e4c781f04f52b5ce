"""Gemini CLI's subagents share their parent's jobs, but neither move it nor take its results."""

import os

from tests.harness import until

from ..programs import write
from ..stage import PATIENCE, Stage, gated, open_gate, passed, sva


class Trial(Stage):
    harnesses = ("gemini",)
    checks = ("login files", "a subagent moves no directory", "a subagent takes no result")

    def run(self):
        model = self.model
        write("~/.bashrc", "greet() { echo hello-$((6*7)); }")
        write("~/.config/supervisord-agent/config.toml", "shell_wait = 5\n")
        os.mkdir("inner")
        assert "will not apply" in sva("setup", "gemini", "--install", "--trust")
        task = model.delegate(
            "child",
            ("shell", {"command": "cd inner; export MARK=child"}),
            ("shell", {"command": gated("child"), "name": "child"}),
            ("job_wait", {"job_ids": ["child"]}),
            ("job_list", {}),
            ("job_wait", {}),
            ("complete_task", {"result": {"response": "Done."}}),
        )
        self.begin(
            "parent",
            ("shell", {"command": gated("parent")}),
            ("invoke_agent", {"agent_name": "generalist", "prompt": task}),
            ("shell", {"command": 'greet; echo "in $PWD with ${MARK:-nothing}."'}),
        )
        until(lambda: "job_wait" in model.calls["child"], seconds=PATIENCE)
        (parents,) = (job for job in self.jobs() if "gate-parent" in job.command)
        open_gate("parent")
        self.client.wait(parents.id)
        open_gate("child")
        until(lambda: "verdict-parent-42" in model.context["parent"], seconds=PATIENCE)

        assert "hello-42" in model.context["parent"]
        passed("login files")
        assert f"in {os.getcwd()} with nothing." in model.context["parent"]
        passed("a subagent moves no directory")
        assert model.calls["child"][-1] == "complete_task"
        assert "verdict-child-42" in model.context["child"]
        assert "verdict-parent-42" not in model.context["child"]
        until(lambda: not self.client.for_owner(parents.owner).inbox())
        passed("a subagent takes no result")
