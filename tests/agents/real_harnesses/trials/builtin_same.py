"""The same commands through a harness's own shell, without sva and with it."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from ..programs import change, write
from ..stage import Stage, passed, sva

RC = """
alias greet='echo hello from an alias'
shout() { echo "$1!" | tr a-z A-Z; }
export PATH="$HOME/tools:$PATH"
"""
SECRET = "ghp_x7Kq2mVb9LpTz4Rw8NcY3dHs6JfA1uEo5GiB"
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
# These differ between two runs of the harness, or name the job.
OWN_VARIABLES = "CLAUDE_(PID|CODE_(SESSION_ID|MESSAGING_.*|CHILD_NOTES_DIR))|OPENCODE_(PID|RUN_ID)"
JOB_VARIABLES = "SVA_(JOB_ID|ARTIFACTS)"
SAME = [
    "echo hello",
    "true",
    "false",
    "echo out; sleep 0.2; echo err >&2; sleep 0.2; echo more; exit 7",
    "printf 'no newline'",
    "printf '\\n\\n  padded  \\n\\n'",
    "printf 'a\\r\\nb\\rc\\n'",
    "printf '\\033[31mred\\033[0m\\n'",
    "printf 'caf\\xe9 \\x00 \\xff\\n'",
    "echo 'naïve 日本語 🎉'",
    "yes same | head -50",
    "seq 1500",
    "seq 1500; exit 2",
    "head -c 5000 /dev/zero | tr '\\0' x",
    "no-such-program",
    "echo 'unclosed",
    "ls missing",
    "grep absent ~/project/notes",
    "diff <(echo a) <(echo b)",
    "grep x /dev/null | true; echo $? ${PIPESTATUS[*]}",
    "set -euo pipefail; false | true; echo unreachable",
    "cat <<'END'\n$HOME 'single' \"double\" \\back !bang `tick`\nEND",
    'echo "$0" $# $- $SHLVL; echo it\\\'s',
    "cat; read line; echo $?",
    "[ -t 0 ] || [ -t 1 ] || echo no terminal; tty",
    "greet",
    "shout quiet",
    "own-tool; echo $PATH",
    "mkdir -p sub && cd sub && pwd",
    "pwd",
    "cd /; pwd",
    "pwd; cd ~/project",
    "export CARRIED=1; carried() { :; }; umask 077",
    "echo ${CARRIED-unset}; type carried 2>&1; umask",
    "ulimit -Sn; ulimit -Ss; ulimit -Sc; nice",
    f"env | grep -Ev '^({OWN_VARIABLES}|{JOB_VARIABLES}|GITHUB_TOKEN|GPG_TTY)=' | sort",
    "trap 'echo bye' EXIT; echo working",
    "{ sh -c 'kill -KILL $$'; } 2>/dev/null; echo $?",
    "exec echo replaced",
    f"pgrep -f no-such-server-{os.getpid()} >/dev/null",
    "(sleep 0.5; echo late) &",
    "wc -l <~/set-ups; rm ~/set-ups",
    "nohup sleep 3 >/dev/null 2>&1 & echo $! >pid",
    "kill $(cat pid) && echo it lived on",
    ". ./plain.env; echo $COLOUR",
    "git add notes && git -c user.name=a -c user.email=a@b commit -qm one && git log --format=%s",
    "python3 -c 'import sys; print(1); sys.exit(\"bad\")'",
    "printf a; sleep 0.3; printf b; sleep 0.3; echo c",
    f"echo data:image/png\\;base64,{PNG}",
    "echo " + "long " * 1500 + "| wc",
]
INTENDED = {
    "echo $GITHUB_TOKEN": "[masked $GITHUB_TOKEN]",
    "echo ${GPG_TTY-no terminal for pinentry}": "no terminal for pinentry",
    "seq 40000; echo 'error: the cause'; seq 40000; exit 1": "error: the cause",
    # Its excerpt is longer than an error that Claude Code would leave whole.
    "for e in a b c d e f g; do printf 'step %s\\n' {a..z}{a..z}{a..z}; echo error: $e; done; "
    "seq 40000; exit 1": "error: d",
    "seq 40000; echo 'error: ignored'; seq 40000": "error: ignored",
}
ROUNDS, TIMED_CALLS = 3, 40


class Trial(Stage):
    harnesses = ("claude-code", "opencode")
    checks = ("bash", "zsh", "time added")

    def run(self):
        self.program.allow_own_shell()
        os.environ.update(GITHUB_TOKEN=SECRET, GPG_TTY="/dev/tty")
        for rc in ("~/.bashrc", "~/.zshrc", "~/.zshenv", "~/bash-env"):
            write(rc, RC)
        os.environ["BASH_ENV"] = "~/bash-env"
        if self.program.name == "claude-code":  # As people load nvm or direnv.
            hook = {"type": "command", "command": "echo 'echo >>~/set-ups' >$CLAUDE_ENV_FILE"}
            change("~/.claude/settings.json", hooks={"SessionStart": [{"hooks": [hook]}]})
        write("~/tools/own-tool", "#!/bin/sh\necho from my own PATH")
        Path("~/tools/own-tool").expanduser().chmod(0o755)
        commands, shells = [*SAME, *INTENDED], ("bash", "zsh")
        without = {shell: self.results_of(f"{shell}_without", commands) for shell in shells}
        assert not self.jobs()
        sva("setup", self.program.name, "--install")
        for shell in shells:
            before = len(self.jobs())
            self.compare(commands, without[shell], self.results_of(f"{shell}_with", commands))
            assert [job.command for job in self.jobs()[before:]] == commands
            passed(shell, f"{len(SAME)} same, {len(INTENDED)} as intended")
        added, python = zip(*map(self.time_added, range(ROUNDS)), strict=True)
        added, python = statistics.median(added), statistics.median(python)
        passed("time added", f"{added * 1000:.0f} ms, {added / python:.1f}x")

    def results_of(self, name, commands):
        os.environ["SHELL"] = shutil.which(name.partition("_")[0])
        subprocess.run("git update-ref -d HEAD; git rm -rfq --ignore-unmatch .", shell=True)
        write("~/set-ups", "")
        write("notes", "a note\n")
        write("plain.env", "COLOUR=green\n")
        self.converse(name, *map(self.program.own_call, commands)).close()
        return [re.sub(r"snapshot-\S+", "snapshot", each) for each in self.model.results[name]]

    def compare(self, commands, without, with_sva):
        wrong = []
        for command, old, new in zip(commands, without, with_sva, strict=True):
            gain = INTENDED.get(command)
            if not (gain in new and gain not in old if gain else new == old):
                wrong.append(command)
                print(f"DIFFERENT {command[:200]!r}\nwithout: {old[:4000]!r}\nwith: {new[:4000]!r}")
        assert not wrong

    def time_added(self, number):
        sva("setup", self.program.name, "--uninstall")
        plain = self.time_of_a_call(f"plain{number}")
        python = python_start()
        sva("setup", self.program.name, "--install")
        return self.time_of_a_call(f"jobs{number}") - plain, python

    def time_of_a_call(self, name):
        """From the model's answer to its next request."""
        os.environ["SHELL"] = shutil.which("bash")
        calls = [self.program.own_call(f"echo {number}") for number in range(TIMED_CALLS)]
        self.converse(name, *calls).close()
        return statistics.median(self.model.pauses[name])


def python_start():
    def once():
        began = time.perf_counter()
        subprocess.run([sys.executable, "-I", "-S", "-c", "pass"], check=True)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(TIMED_CALLS))
