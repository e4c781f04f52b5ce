"""In a session, direnv, mise and their like load a directory's environment, as at a prompt."""

import asyncio
import os
import re
import shutil
import subprocess

import pytest

from supervisord_agent.prerequisites import bash
from supervisord_agent.shell import hooks, prelude
from supervisord_agent.shell.state import State
from tests.client.tools.conftest import remarks, said
from tests.needs import require

TOKEN = "ghp_" + "x7Kq2" * 7
TOOLS = ["direnv", pytest.param("mise", marks=pytest.mark.slow)]
RC_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}
SHOW = 'echo "[$(tool 2>/dev/null) ${IN_a-} ${IN_b-}]"'


@pytest.fixture
def hook(box, user, monkeypatch):
    """Hooks a tool into an rc file, and makes the projects `a` and `b` for it."""
    for name in [name for name in os.environ if name.startswith(("XDG_", "DIRENV_", "__MISE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MISE_OFFLINE", "1")

    def hook(tool, language="bash"):
        require(shutil.which(tool) and shutil.which(language), f"{tool} and {language}")
        monkeypatch.setenv("SHELL", shutil.which(language))
        (rc := user / RC_FILES[language]).parent.mkdir(parents=True, exist_ok=True)
        command = f"{tool} {'hook' if tool == 'direnv' else 'activate'} {language}"
        rc.write_text(f"{command} | source\n" if language == "fish" else f'eval "$({command})"\n')
        for name in "ab":
            (project := box.work / name).joinpath("bin").mkdir(parents=True)
            (project / "bin/tool").write_text(f"echo tool-{name}")
            (project / "bin/tool").chmod(0o700)
            if tool == "direnv":
                (project / ".envrc").write_text(f"export IN_{name}=1; PATH_add bin")
            else:
                (project / "mise.toml").write_text(f'[env]\nIN_{name} = "1"\n_.path = "bin"')
            allow = [tool, "allow" if tool == "direnv" else "trust"]
            subprocess.run(allow, cwd=project, check=True, capture_output=True)
        return rc

    return hook


def last_line(result):
    return said(result).splitlines()[-1]


@pytest.mark.parametrize(
    "language", ["bash", *(pytest.param(each, marks=pytest.mark.slow) for each in ("zsh", "fish"))]
)
@pytest.mark.parametrize("tool", TOOLS)
async def test_the_environment_follows_the_directory(hook, shell, tool, language):
    hook(tool, language)
    assert remarks(await shell("echo hi")) == ""
    assert last_line(await shell(f"cd a && {SHOW}")) == "[tool-a 1 ]"
    assert said(await shell(SHOW)) == "[tool-a 1 ]\n"
    await shell("cd ../b")
    assert said(await shell(SHOW)) == "[tool-b  1]\n"
    assert last_line(await shell(f"set -eu; pushd ..; {SHOW}")) == "[  ]"


@pytest.mark.parametrize("tool", TOOLS)
async def test_the_cwd_argument_has_its_environment_for_one_call(hook, shell, new_agent, tool):
    hook(tool)
    assert last_line(await shell(SHOW, cwd="b")) == "[tool-b  1]"
    assert (await new_agent().client.shell_state()).is_plain
    assert said(await shell(SHOW)) == "[  ]\n"
    await shell("cd a; PATH=/venv:$PATH")
    assert last_line(await shell(f"export OWN=1; {SHOW}", cwd="../b")) == "[tool-b  1]"
    assert said(await shell(f"{SHOW}; [[ $PATH == */venv:* ]] && echo $OWN")) == "[tool-a 1 ]\n1\n"
    await shell("PATH=/more:$PATH", cwd="../b")
    assert last_line(await shell(SHOW)) == "[tool-a 1 ]"


@pytest.mark.parametrize("tool", TOOLS)
async def test_calls_that_overlap_never_mix_two_directories(box, hook, shell, gate, tool):
    hook(tool)
    slow = asyncio.create_task(shell(f"cd b; touch ../began; {gate}"))
    await shell("until [ -e began ]; do sleep 0.02; done; cd a")
    gate.open()
    assert "was not kept" in (await slow).text
    assert said(await shell(f"pwd; {SHOW}")) == f"{box.work}/a\n[tool-a 1 ]\n"


@pytest.mark.parametrize("tool", TOOLS)
async def test_the_first_directory_is_loaded_once_even_for_agents_that_share_a_shell(
    box, hook, new_agent, tool, monkeypatch
):
    hook(tool)
    monkeypatch.chdir(box.work / "a")
    agent = new_agent(session=False, shared=True)
    for _ in range(2):
        assert said(await agent("shell", command=SHOW)) == "[tool-a 1 ]\n"
    assert "sva_load" not in (await agent("job_list")).text


@pytest.mark.parametrize("tool", TOOLS)
async def test_a_subshell_has_the_environment_of_its_directory(hook, shell, tool):
    hook(tool)
    assert last_line(await shell(f"(cd b && {SHOW})")) == "[tool-b  1]"
    assert last_line(await shell(f"cd a && ({SHOW})")) == "[tool-a 1 ]"
    assert said(await shell(f"! cd missing 2>&- && ({SHOW})")) == "[tool-a 1 ]\n"


async def test_a_blocked_envrc_is_seen_once_and_loads_when_it_is_allowed(box, hook, shell):
    hook("direnv")
    (box.work / "a/.envrc").write_text("export IN_a=2")
    assert "is blocked" in said(await shell("{ cd a; echo kept; } > ../file"))
    assert (said(await shell(SHOW)), (box.root / "file").read_text()) == ("[  ]\n", "kept\n")
    assert last_line(await shell(f"direnv allow && {SHOW}")) == "[ 2 ]"


@pytest.mark.parametrize("call", [{"command": "cd a; echo $PAY_KEY"}, {"cwd": "a"}], ids=str)
async def test_a_secret_that_a_hook_loads_is_masked(box, hook, shell, call):
    hook("direnv")
    (box.root / "vault").write_text(TOKEN)
    (box.work / "a/.envrc").write_text(f"export PAY_KEY=$(cat {box.root}/vault)")
    await shell("direnv allow a")
    result = await shell(**{"command": "echo $PAY_KEY"} | call)
    assert ("[masked $PAY_KEY]" in result.text, TOKEN in result.text) == (True, False)


@pytest.mark.parametrize("tool", TOOLS)
async def test_the_copy_that_a_hook_packs_of_what_it_loaded_is_masked(hook, shell, tool):
    hook(tool)
    for command in ("cd a; env", "env", "export -p"):
        shown = said(await shell(command))
        packed = re.findall(r'(?:DIRENV_DIFF|__MISE_DIFF|__MISE_SESSION)="?(.{7})', shown)
        assert set(packed) == {"[masked"}
    assert last_line(await shell(f"cd ../b; {SHOW}")) == "[tool-b  1]"


async def test_hooks_leave_the_script_as_it_was(hook, shell):
    hook("direnv")
    script = "trap 'echo mine' INT; set -eu; IFS=,; cd a; echo $? $_ $- \"$IFS\"; kill -INT $$"
    assert said(await shell(script)).endswith("0 a ehuB ,\nmine\n")


async def test_what_only_draws_the_prompt_is_never_run(user, hook, shell):
    rc = hook("direnv")
    require(shutil.which("starship"), "starship")
    (user / "starship.toml").write_text("format='$custom'\n[custom.c]\nwhen='touch ~/ran'")
    with rc.open("a") as file:
        file.write(
            r"""export HISTFILE=~/history STARSHIP_CONFIG=~/starship.toml
            log() { touch ~/ran; printf '\e]0;a; b\a'; }
            PROMPT_COMMAND+=$'; history -w; if true; then log; fi\nlog'
            eval "$(starship init bash)"
            """
        )
    await shell("cd a")
    assert said(await shell(SHOW)) == "[tool-a 1 ]\n"
    assert {"ran", "history"} & set(os.listdir(user)) == set()


async def test_a_hook_of_the_users_own_works_and_cannot_read_the_terminal(box, user, shell):
    (box.work / "a").mkdir()
    (box.work / "a/activate").write_text("IN_a=1; leave() { unset IN_a; }")
    (user / ".bashrc").write_text(
        "enter() { read; echo noise; [[ ! -e activate ]] || . ./activate; }; PROMPT_COMMAND=enter"
    )
    assert said(await shell(SHOW, cwd="a", pty=True)) == "[ 1 ]\n"
    assert said(await shell(f"{SHOW}; declare -F leave")) == "[  ]\n"


@pytest.mark.parametrize(
    ("code", "run"),
    [
        ("title; load; history -a", ["load"]),
        ("{ if x; then load 2>&3; fi; } 3>&2; title", ["{ if x; then load 2>&3; fi; } 3>&2"]),
        ("[ -e f ] &&\n. f\ntitle", ["[ -e f ] &&\n. f"]),
        ("case $PWD in /a) load ;; esac", ["case $PWD in /a) load ;; esac"]),
        ("each; install; export PS1=x", ["each"]),
    ],
)
def test_only_the_commands_that_can_load_something_are_picked(code, run):
    functions = {
        "title": 'printf "source of %s" "$PWD"',
        "load": 'out=$(tool); eval "$out"',
        "each": 'for f in "${list[@]}"; do $f; done',
        "install": "eval x; trap 'preexec' DEBUG",
    }
    variables = {
        "PROMPT_COMMAND": f'declare -a PROMPT_COMMAND=([0]="{code}")',
        "list": 'declare -a list=([0]="load")',
    }
    definitions = {f"function {name}": body for name, body in functions.items()}
    assert hooks.that_load(variables, definitions) == run


def test_an_heir_has_the_settings_and_the_environment_that_it_inherits(box, hook):
    rc = hook("direnv")

    def run(script, state, changes=None):
        (record := box.root / "record").write_text("")
        text = prelude.for_session({}, prelude.Session(state, str(record)), state.cwd or ".")
        (box.root / "prelude").write_text(prelude.inheriting(text, changes) if changes else text)
        (box.root / "script").write_text(script)
        environment = os.environ | {"BASH_ENV": str(box.root / "prelude")}
        ran = subprocess.run(
            [bash().path, box.root / "script"], env=environment, capture_output=True
        )
        return ran.stdout.decode(), record.read_text()

    state = State(is_new=True).after(run(f". {rc}; old() {{ :; }}", State())[1])
    _, record = run("cd a; umask 077; ulimit -Sn 99; alias hi='echo hi'; unset -f old", state)
    script = f"{SHOW}; umask; ulimit -Sn; hi; declare -F old"
    printed, record = run(script, state, State().after(record))
    assert printed == run(script, state.after(record))[0] == "[tool-a 1 ]\n0077\n99\nhi\n"
