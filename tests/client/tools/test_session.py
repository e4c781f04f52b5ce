"""With `session`, one call's directory, variables and functions are there for the next."""

import asyncio
import shutil
import stat
import sys

import pytest

from supervisord_agent_client import Invalid
from supervisord_agent_client.tools import AgentTools
from tests.client.tools.conftest import Agent, remarks, said, write
from tests.harness import printed


def files_with(box, secret):
    return [path for path in box.home.rglob("*") if path.is_file() and secret in path.read_bytes()]


async def test_the_directory_variables_and_functions_carry_over(box, shell, monkeypatch):
    monkeypatch.setenv("INHERITED", "1")
    (box.work / "real").mkdir()
    (box.work / "a 'link'").symlink_to("real")
    first = await shell(
        r"""cd "a 'link'"; export A=$'two\nlines "$x" \xff'; b=plain; list=(1 '2 3')
        unset INHERITED
        declare -A map=([k]=v); greet() { echo "hi $1"; }; exit 3"""
    )
    assert first.job.exit_code == 3
    assert f"The directory is now {box.work}/a 'link'." in first.text

    second = await shell(
        'pwd; printenv A | cat -v; printenv b INHERITED; echo "$b ${list[1]} ${map[k]}"; greet you'
    )
    assert said(second) == f"{box.work}/a 'link'\ntwo\nlines \"$x\" M-^?\nplain 2 3 v\nhi you\n"
    assert (second.job.cwd, remarks(second)) == (f"{box.work}/a 'link'", "")
    assert said(await shell("cd -; unset -f greet")) == f"{box.work}\n"
    assert "command: line 2: greet: command not found" in said(await shell("\ngreet"))


async def test_options_and_traps_do_not_carry_over_nor_cost_the_state(shell):
    noisy = await shell("set -eux; shopt -s nullglob; IFS=,; trap 'echo bye $?' EXIT; A=1; false")
    assert (noisy.job.exit_code, "__sva" in said(noisy)) == (1, False)
    assert "bye 1\n" in said(noisy)
    assert said(await shell('false; set -- x y; echo $A $unset no* "$*"')) == "1 no* x y\n"


@pytest.mark.parametrize(
    "script",
    [
        "A=1; exec true",
        "exec >/dev/null; A=1",
        "echo 'trap : EXIT; A=1' > f; source ./f",
        "trap : EXIT; trap - EXIT; A=1",
        "echo 'A=1; exit 4' > f; source ./f",
        "readonly A=1",
        "umask 777; set -C; A=1; (A=2; exit)",
        "cd() { :; }; declare() { :; }; printf() { :; }; A=1",
        "for i in {1..2000}; do A=1; done",
        "A=1\n(",
    ],
)
async def test_the_state_is_kept_however_the_script_ends(shell, script):
    assert "not kept" not in (await shell(script)).text
    assert said(await shell("echo $A; A=2")) == "1\n"


async def test_set_a_goes_on_exporting_but_exports_nothing_of_ours(shell):
    result = await shell("set -a; A=1; false | true; B=2; env | grep -E '^(A|B|__sva.*)=' | sort")
    assert said(result) == "A=1\nB=2\n"


@pytest.mark.parametrize(
    "variables",
    [
        {"POSIXLY_CORRECT": "1"},
        {"POSIX_PEDANTIC": ""},
        {"SHELLOPTS": "nounset:posix"},
        {"SHELLOPTS": "privileged"},
        {"SHELLOPTS": "allexport:noclobber", "BASHOPTS": "extglob:nullglob"},
    ],
    ids=str,
)
async def test_a_job_has_the_modes_that_its_environment_asks_for_and_its_session_too(
    sva, user, shell, variables, monkeypatch
):
    (user / ".bashrc").write_text("no-posix-name() { echo from rc; }")
    (user / "env").write_text("LOADED=1")
    for name, value in {**variables, "BASH_ENV": f"{user}/env"}.items():
        monkeypatch.setenv(name, value)
    script = (
        "shopt -s; shopt -so; echo ${LOADED-} ${POSIXLY_CORRECT-}\n"
        "env | grep -E '^(POSIX|SHELLOPTS|BASHOPTS|BASH_ENV|__sva)' | sort\n"
        "trap : EXIT; trap - EXIT; false | cat; A=1"
    )
    plain = sva.run(script, wait=None).tail
    for job in (sva.run(script, wait=None, watch_pipelines=True), (await shell(script)).job):
        assert (job.tail, [each.program for each in job.failed_stages]) == (plain, ["false"])
    assert said(await shell("echo $A; no-posix-name")) == "1\nfrom rc\n"


def test_a_restarted_service_keeps_the_variables_that_bash_starts_without(sva, gate):
    variables = {"POSIXLY_CORRECT": "1", "BASH_ENV": "/none"}
    command = f"echo $POSIXLY_CORRECT $BASH_ENV; {gate}"
    job = sva.start(command, service=True, name="s", env=variables, watch_pipelines=True)
    assert printed(sva.restart(job.id), "\n") == "1 /none\n"


def test_a_session_that_loads_no_login_files_keeps_only_its_own_functions(sva, user):
    (user / ".profile").write_text("echo from the profile")
    sva.reset_shell_state()
    sva.keep_shell_state(sva.run("f() { echo mine; }", wait=None, session=True).id)
    assert sva.run("f", wait=None, session=True).tail == "mine\n"


async def test_a_result_says_when_the_state_was_not_kept(shell):
    for script, timeout in [
        ("A=1; kill $$", None),
        ("A=1; flock . flock . :", 0.2),
        ("f() { local A=1; exit 4; }; f", None),
    ]:
        assert "was not kept" in (await shell(script, timeout=timeout)).text
    assert said(await shell("echo A=$A")) == "A=\n"


async def test_a_venv_can_be_activated_and_deactivated(shell):
    before = said(await shell("echo $PATH"))
    await shell(f"{sys.executable} -m venv --without-pip .venv && source .venv/bin/activate")
    assert said(await shell("python -c 'import sys; print(sys.prefix)'")).endswith("/.venv\n")
    assert (await shell("deactivate")).job.ok
    assert said(await shell("echo $PATH$VIRTUAL_ENV")) == before


async def test_calls_that_overlap_keep_each_others_changes(box, shell, gate):
    await shell("true")
    slow = asyncio.create_task(shell(f"B=2; touch began; {gate}"))
    await shell("until [ -e began ]; do sleep 0.02; done; cd /; A=1")
    gate.open()
    await slow
    assert said(await shell("echo $A$B; pwd")) == "12\n/\n"


async def test_cwd_is_relative_to_the_session_and_lasts_for_one_call(box, shell):
    await shell("mkdir -p a/b; cd a")
    assert said(await shell("pwd", cwd="b")) == f"{box.work}/a/b\n"
    assert said(await shell("pwd")) == f"{box.work}/a\n"


async def test_terminals_services_and_queued_jobs_start_from_the_state(shell, new_agent, gate):
    await shell("export A=1")
    assert said(await shell("echo $A $EDITOR; B=2", pty=True)).split() == ["1"]
    hasty = new_agent(shell_wait=0.01)
    printed((await hasty("shell", command="echo up$B; cat", service=True, name="s")).job, "up2")
    await hasty("shell", command=f"{gate}", name="first")
    queued = await hasty("shell", command="echo $A", after="first")
    await shell("A=later")
    gate.open()
    assert (await hasty.client.wait(queued.job.id)).tail == "1\n"


async def test_the_state_survives_restarts_and_follows_a_new_environment(
    box, shell, new_agent, monkeypatch
):
    monkeypatch.setenv("INHERITED", "old")
    await shell("cd /; A=1")
    box.restart_daemon()
    monkeypatch.setenv("INHERITED", "new")
    result = await new_agent()("shell", command="echo $A $INHERITED; pwd")
    assert (said(result), remarks(result)) == ("1 new\n/\n", "The directory is now /.")
    other = Agent(new_agent().client.for_owner("other"), session=True, shell_wait=40)
    assert said(await other("shell", command="echo A=$A")) == "A=\n"


async def test_a_repeated_key_finds_its_job_and_moves_nothing(box, new_agent):
    tools = new_agent().tools
    first = await tools.call("shell", {"command": "mkdir -p a; cd a"}, key="1")
    await tools.call("shell", {"command": "cd /"}, key="2")
    again = await tools.call("shell", {"command": "mkdir -p a; cd a"}, key="1")
    assert (again.job.id, "not kept" in again.text) == (first.job.id, False)
    assert said(await tools.call("shell", {"command": "pwd"})) == "/\n"


async def test_recovering_an_interrupted_call_keeps_its_state(agent, shell):
    await shell("true")
    await agent.client.run("cd /; A=1", wait=None, key="cut", session=True)
    recovered = await AgentTools(agent.client, session=True).recover("cut")
    assert "The directory is now /." in recovered.text
    assert said(await shell("echo $A $PWD")) == "1 /\n"


async def test_a_deleted_directory_is_no_dead_end(box, shell):
    await shell("mkdir -p a/b; cd a/b")
    assert f"The directory is now {box.work}/a." in (await shell("rmdir ../b")).text
    await shell("A=1")
    shutil.rmtree(box.work / "a")
    refused = await shell("touch made")
    assert (refused.is_error, "is gone" in refused.text, (box.work / "made").exists()) == (
        True,
        True,
        False,
    )
    assert said(await shell("echo $A; pwd")) == f"1\n{box.work}\n"


async def test_the_state_is_private_and_fresh_or_a_clean_up_deletes_it(box, sva, shell):
    for forget in ("fresh", "clean"):
        await shell("cd /; umask 0; A=hunter$((1+1))")
        (file,) = files_with(box, b"hunter2")
        assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
        if forget == "clean":
            sva.clean(retention=0)
            assert files_with(box, b"hunter2") == []
            assert (await shell("true")).is_error
        assert said(await shell("echo A=$A; pwd", fresh=forget == "fresh")) == f"A=\n{box.work}\n"
        assert files_with(box, b"hunter2") == []


@pytest.mark.parametrize("profile", [". ~/.bashrc", "true"])
async def test_login_and_rc_files_load_once(box, user, shell, new_agent, profile, monkeypatch):
    monkeypatch.setenv("PATH", "/venv/bin:/usr/bin:/bin")
    (user / ".bash_history").write_text(history := "ls\n" * 1000)
    (user / ".profile").write_text(f"export FROM_PROFILE=1; {profile}")
    (user / ".bashrc").write_text(
        "case $- in *i*) ;; *) return;; esac\n"
        "echo rc >> ~/loads; tool() { echo tool; }; cd /; set -e\n"
        "export PAGER=less PATH=/mine:/usr/bin:$PATH:/last; declare -A map=([k]=v)"
    )
    command = "tool; echo $FROM_PROFILE $PAGER ${map[k]} $PWD; echo $PATH"
    results = await shell(command), await new_agent()("shell", command=command)
    option = "Options last for one call: put `set -o errexit` in each command that needs it."
    for result, remark in zip(results, (option, ""), strict=True):
        *lines, path = said(result).splitlines()
        assert (lines, remarks(result)) == (["tool", f"1 cat v {box.work}"], remark)
        assert (path.startswith("/mine:/venv/bin:/usr/bin:/bin"), path[-6:]) == (True, ":/last")
    assert (user / "loads").read_text() == "rc\n"
    assert (user / ".bash_history").read_text() == history


@pytest.mark.parametrize(
    ("rc", "remark"),
    [
        ("echo Welcome", "printed 'Welcome'"),
        ("if then", "syntax error"),
        ("exit 3", "did not finish"),
        ("builtin exec true", "did not finish"),
        ("flock ~ flock ~ :", "took too long"),
    ],
)
async def test_a_broken_rc_file_costs_one_remark(user, shell, rc, remark):
    (user / ".bashrc").write_text(f"export EARLIER=1\n{rc}")
    first = await shell("A=1; echo hi", timeout=8)
    assert (first.job.ok, said(first), remark in remarks(first)) == (True, "hi\n", True)
    later = await shell("echo $A$EARLIER")
    assert (said(later), remarks(later)) == ("1\n" if "exec" in rc else "11\n", "")


async def test_without_a_session_a_call_that_only_changes_state_is_told_so(agent):
    write("env.sh", "A=1")
    for command in ("cd /", "export A='1 2'", "source env.sh && cd /", "A=1", ". ./env.sh\n"):
        assert "fresh shell" in (await agent("shell", command=command)).text
    for command in ("cd / && true", "A=1 true", "cd /missing", "export A=1; touch a", "true"):
        assert "fresh shell" not in (await agent("shell", command=command)).text
    assert (await agent("shell", command="true", fresh=True)).is_error


def test_a_schedule_cannot_have_a_session(sva):
    with pytest.raises(Invalid, match="Leave session out"):
        sva.add_schedule("yearly", "@yearly", "true", session=True)


@pytest.mark.parametrize("rc", ["", "sleep 600 > /dev/null 2>&1 &"])
async def test_the_job_that_loaded_the_login_files_is_not_listed_for_the_model(user, new_agent, rc):
    (user / ".bashrc").write_text(rc)
    agent = new_agent()
    await agent("shell", command="echo mine")
    listed = (await agent("job_list")).text
    assert "echo mine" in listed
    assert "sva_load_login_files" not in listed
