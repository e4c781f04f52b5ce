"""A model is shown a mask by sva's shell, and tries to write it with the harness's own tools."""

import os
from pathlib import Path

from ..programs import write
from ..stage import Stage, passed, sva

REAL = "PAY_TOKEN=x7Kq2mVb9LpTz4Rw8NcY3dHs6JfA1uEo\n"
SHOWN = "PAY_TOKEN=[masked $PAY_TOKEN]"


class Trial(Stage):
    harnesses = ("claude-code", "codex", "gemini", "opencode")
    checks = ("a mask is refused", "other text is written")

    def run(self):
        program = self.program
        program.allow_own_shell()
        write("pay.env", REAL)
        sva("setup", program.name, "--install", "--trust", "--beside")
        self.converse(
            "masks",
            ("shell", {"command": "cat pay.env"}),
            program.write_call(os.path.abspath("new.env"), SHOWN),
            program.own_call(f"echo '{SHOWN}' >pay.env"),
            program.write_call(os.path.abspath("written"), "[masked] words"),
            program.own_call("echo words >echoed"),
        )
        shown, *refusals, _, _ = self.model.results["masks"][-5:]
        assert SHOWN in shown
        assert all("stands for a secret" in each for each in refusals)
        assert (Path("pay.env").read_text(), Path("new.env").exists()) == (REAL, False)
        passed("a mask is refused")
        assert Path("written").read_text().strip() == "[masked] words"
        assert Path("echoed").read_text() == "words\n"
        passed("other text is written")
