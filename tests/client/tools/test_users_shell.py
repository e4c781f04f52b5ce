"""A session's commands run as they would at the user's own prompt."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from supervisord_agent.prerequisites import bash
from supervisord_agent.shell import prelude
from supervisord_agent.shell.state import State, unkept
from tests.client.tools.conftest import remarks, said
from tests.needs import require

RC_FILES = {
    ".zshrc": "export HISTFILE=~/history PATH=~/bin:$PATH PAGER=less OWN=$'zsh\\n\"rc\"'\n"
    "setopt nounset; SAVEHIST=1; [[ ! -o interactive ]] || exec tmux",
    ".config/fish/config.fish": "if status is-interactive\n"
    "fish_add_path -g ~/bin; set -gx PAGER less; set -gx OWN fish\\n'\"rc\"'\nend\n",
}


async def test_bash_env_is_expanded_as_bash_does(user, shell, monkeypatch):
    (user / ".benv").write_text("shopt -s extglob; loaded() { [[ -o hashall ]] && echo $1; }")
    monkeypatch.setenv("BASH_ENV", "~/.benv")
    assert said(await shell("loaded yes; shopt -p extglob")) == "yes\nshopt -s extglob\n"


@pytest.mark.parametrize(
    ("login_shell", "last_line", "other"),
    [
        ("zsh", "", "zsh"),
        ("fish", "", "fish"),
        ("bash", "exec fish", "fish"),
        ("bash", "trap : DEBUG; exec fish", "fish"),
        ("bash", "zsh", "zsh"),
        ("bash", "[ -z $ZSH_VERSION ] && exec -l $(command -v zsh) --login", "zsh"),
        ("zsh", "[[ $TMUX ]] || exec tmux new -A", "zsh"),
    ],
)
async def test_what_zsh_or_fish_exports_is_there_and_commands_run_in_bash(
    user, shell, monkeypatch, login_shell, last_line, other
):
    require(shutil.which(other), other)
    monkeypatch.setenv("SHELL", shutil.which(login_shell))
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "ZDOTDIR", "TMUX"):
        monkeypatch.delenv(name, raising=False)
    for name, text in {**RC_FILES, "bin/tool": "echo tool", "history": "ls\n" * 1000}.items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text(text)
    (user / "bin/tool").chmod(0o700)
    (user / ".bashrc").write_text(f"export FIRST=1\n{last_line}")
    result = await shell('tool; echo "$FIRST $PAGER ${BASH##*/} $OWN"; exec true')
    assert (said(result), remarks(result)) == (f'tool\n1 cat bash {other}\n"rc"\n', "")
    assert (user / "history").read_text() == "ls\n" * 1000


async def test_an_exec_that_replaces_no_shell_still_works_in_an_rc_file(user, shell):
    (user / ".bashrc").write_text("exec 7< ~/.bashrc\nread -u 7 A; B=$(exec echo b; echo c)")
    result = await shell("echo $A $B; type -t exec")
    assert (said(result), remarks(result)) == ("exec 7< ~/.bashrc b\nbuiltin\n", "")


async def test_aliases_and_options_for_patterns_come_from_the_rc_file(user, shell, new_agent):
    (user / ".bashrc").write_text(
        "shopt -s extglob globstar\n"
        "kind() { case $1 in +([0-9])) echo number ;; *) echo word ;; esac; }\n"
        "alias -- -='cd -' two=$'echo \"it\\'s\"\\necho two'"
    )
    assert said(await shell("two; kind 12; shopt -q globstar && alias -- -")).splitlines()[:3] == [
        *("it's", "two", "number")
    ]
    assert (await new_agent().client.shell_state()).is_plain
    await shell("alias new='echo new'; unalias two")
    assert said(await shell("new; alias two 2>&-")) == "new\n"
    assert not (await new_agent().client.shell_state()).is_plain


async def test_an_alias_asks_first_only_on_a_terminal(user, shell):
    (user / ".bashrc").write_text(
        "alias rm='rm -i' cp='command cp -aiv' mv='/bin/mv -f --interactive' run='echo --rm -it'"
    )
    result = await shell("echo A > a; touch b c; cp a b; mv b c; rm a; ls; cat c; run")
    assert said(result) == "'a' -> 'b'\nc\nA\n--rm -it\n"
    asked = await shell("rm c", pty=True)
    assert (asked.job.needs_input, os.listdir()) == (True, ["c"])


async def test_aliases_do_not_reach_our_own_code(user, shell):
    names = "builtin trap set : . local printf declare unset eval read ulimit"
    (user / ".profile").write_text(f"for n in {names}; do alias $n='echo wrong;'; done")
    result = await shell("A=1; \\trap 'echo bye' EXIT; false | true; export MY_KEY=1")
    assert (said(result), len(result.job.failed_stages)) == ("bye\n", 1)
    assert said(await shell("echo $A")) == "1\n"


async def test_the_umask_and_soft_limits_carry_over(user, shell):
    (user / ".bashrc").write_text("umask 027; ulimit -Sn 500")
    assert said(await shell("umask; ulimit -Sn; umask 077; ulimit -Sf 1 -Sn 600")) == "0027\n500\n"
    assert said(await shell("umask; ulimit -Sn; ulimit -Sf; ulimit -Sf hard")) == "0077\n600\n1\n"
    assert said(await shell("ulimit -Sf")) == "unlimited\n"


def record_of(box, script):
    (record := box.root / "record").write_text("")
    session = prelude.Session(State(is_new=True), str(record))
    (box.root / "prelude").write_text(prelude.for_session({}, session, str(box.work)))
    (box.root / "script").write_text(script)
    ours = {"BASH_ENV": str(box.root / "prelude"), "SVA_ARTIFACTS": str(box.root / "artifacts")}
    subprocess.run(
        [bash().path, box.root / "script"], env=os.environ | ours, stdin=subprocess.DEVNULL
    )
    return record.read_text()


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("set -o pipefail", ["set -o pipefail"]),
        ("set -eu; cd /; export A=1\n", ["set -o errexit", "set -o nounset"]),
        ("ls && shopt -s nullglob", ["shopt -s nullglob"]),
        ("set -euo pipefail\nls", []),
        ("set -e; (ls)", []),
        ("set -e; A=1 ls", []),
        ("set -e; set +e", []),
        ("set -o vi; umask 077", []),
        ("sva_load_login_files PAGER", ["set -o pipefail"]),
    ],
)
def test_only_an_option_that_was_set_for_later_calls_is_reported(box, user, script, options):
    (user / ".bashrc").write_text("set -o pipefail -o vi; shopt -s extglob histappend")
    assert unkept(record_of(box, script)) == options


async def test_an_option_that_does_not_carry_over_gets_one_remark(user, shell):
    (user / ".bashrc").write_text("set -o noclobber")
    assert "put `set -o noclobber` in each" in remarks(await shell("echo hi"))
    assert remarks(await shell("set -euo pipefail; echo hi")) == ""
    assert "put `set -o pipefail` in each" in remarks(await shell("set -o pipefail"))
    assert "Options" not in remarks(await shell("set -o pipefail"))


async def test_calls_that_overlap_keep_each_others_functions(shell, gate):
    await shell("old() { :; }")
    heredoc = "cat <<END\n}\nx () \n{ \nEND\n"
    slow = asyncio.create_task(shell(f"f() {{ {heredoc} }}; export -f f; touch began; {gate}"))
    await shell("until [ -e began ]; do sleep 0.02; done; g() { echo g; } >&2; unset -f old")
    gate.open()
    await slow
    assert said(await shell("bash -c f; g; declare -F old")) == "}\nx () \n{ \ng\n"


@pytest.mark.parametrize(
    "script",
    [
        "exec 2>&1; cd /; f() { exit 0; }; f",
        "exec $NOTHING; cd /; f() { exec true; }; f",
        "exec 2>&1; cd /; ulimit -f 1",
        "cd /; set -v",
    ],
)
async def test_a_change_is_never_lost_in_silence(shell, script):
    assert "was not kept" in (await shell(script)).text


@pytest.mark.parametrize(
    "scripts",
    [
        [
            "ulimit -f 1; echo hi",
            "ulimit -Sf 0; false | true; echo hi; ulimit -Sf hard",
            "trap '' XFSZ; ulimit -f 1; exec bash -c 'trap -p XFSZ'",
        ],
        [
            "trap 'echo $? ${PIPESTATUS[*]} $_' EXIT; false | (exit 3) | true last",
            "trap 'echo $? ${PIPESTATUS[*]}; exit 5' EXIT; false | true; exit 4",
            "set -e; trap '# Nothing.' EXIT; trap '' EXIT; false",
        ],
        [
            "set -v\necho one\necho two | cat",
            "trap 'echo bye' EXIT; set -eu -o verbose\n. /dev/null\nset +v",
            "set -xv; echo $PWD",
        ],
    ],
    ids=["ulimit", "trap", "verbose"],
)
async def test_a_script_runs_as_in_plain_bash(sva, shell, scripts):
    for script in scripts:
        plain, job = sva.run(script, wait=None), (await shell(script)).job
        assert (script, job.tail, job.exit_code) == (script, plain.tail, plain.exit_code)


async def test_a_verbose_script_still_has_its_secrets_masked(shell):
    result = await shell("set -v\nPAY_KEY=$(printf 'x7Kq2%s' 1 2 3 4)\necho $PAY_KEY")
    assert "[masked $PAY_KEY]" in result.text


async def test_a_large_session_keeps_its_changes_too(shell):
    await shell(
        "".join(f"v{i}={i}; f-{i}() {{ echo {i}; }}\n" for i in range(601)) + "export -f f-3"
    )
    changed = await shell(
        "v1=new; unset v2 v3; declare -n v3=target; target=t; unset -f f-1; f-2() { echo new; }\n"
        "URL=$(printf 'https://u:x7Kq2%s@h' 1234); g() { echo g; }; set -o posix; echo $URL"
    )
    assert "u:[masked $URL]@h" in changed.text
    result = await shell("echo $v1 $v2 $v3 $v600; f-2; bash -c f-3; f-600; g; declare -F f-1")
    assert said(result) == "new t 600\nnew\n3\n600\ng\n"


async def test_a_session_that_0_3_0_stored_goes_on(box, shell):
    await shell("true")
    (file,) = (box.home / "sessions").iterdir()
    variables = {"A": 'declare -x A="1"\n', "GPG_TTY": 'declare -x GPG_TTY="not a tty"\n'}
    functions = "f () \n{ \n    echo f\n}\ng () \n{ \n    echo g\n}\n"
    file.write_text(json.dumps({"cwd": "/", "variables": variables, "functions": functions}))
    assert said(await shell("echo $PWD $A; [[ $GPG_TTY != not* ]] && g; unset -f g")) == "/ 1\ng\n"
    assert said(await shell("f; declare -F g")) == "f\n"
