"""Which secrets a job has, whoever reports it, and that none of them is stored for that."""

import os
import subprocess
from pathlib import Path

import pytest

from supervisord_agent_client.protocol import wire
from tests.harness import printed, until

TOKEN = "pk_live_4f9A7c1d2e3b8a7c6"
MASKED = "[masked $PAY_KEY]"


def shown(sva, job):
    return sva._request(wire.MaskJob(job.id, tail=True))


def files_with_the_token():
    """But for shell states, which must hold their variables."""
    home = Path(os.environ["SVA_HOME"])
    files = {*home.rglob("*")} - {*home.glob("sessions/*")}
    return {file.name for file in files if file.is_file() and TOKEN.encode() in file.read_bytes()}


def test_a_running_job_is_masked_however_it_came_by_its_secret(sva, gate):
    Path(".env").write_text(f"PAY_KEY={TOKEN}\n")
    for number, script in enumerate(
        [
            "source .env && echo $PAY_KEY",
            f"set -euo pipefail; . ./.env && (echo $PAY_KEY; {gate})",
            "readonly IFS; export $(cat .env); printenv PAY_KEY",
            'eval "$(cat .env)"; echo $PAY_KEY',
            "PAY_KEY=$(cut -d= -f2 .env); echo $PAY_KEY",
            "load() { . .env; }; load; echo $PAY_KEY",
            "for i in {1..1100}; do :; done; . .env; echo $PAY_KEY",
        ]
    ):
        options = [{}, {"watch_pipelines": True}, {"session": True}][number % 3]
        job = sva.for_owner(f"owner {number}").start(f"{script}; {gate}", **options)
        printed(job, TOKEN)
        assert (script, shown(sva, job).tail) == (script, f"{MASKED}\n")
        sva.cancel(job.id, grace=0)
    assert files_with_the_token() == {"output"}


def test_a_secret_is_found_by_the_end_of_the_script_that_gained_it(sva):
    Path(".env").write_text(f"PAY_KEY={TOKEN}\n")
    Path("key").write_text(f"{TOKEN}\n")
    for number, script in enumerate(
        [
            "export PAY_KEY=$(cat key) && (cd /; printenv PAY_KEY)",
            "main() { source .env; echo $PAY_KEY; }; main",
            "read -r PAY_KEY <key; echo $PAY_KEY",
            'while read -r line; do export "$line"; done <.env; echo $PAY_KEY',
            "case $1 in *) source\t.env ;; esac; echo $PAY_KEY",
        ]
    ):
        job = sva.for_owner(f"owner {number}").run(f"{script} && (exit 3)", wait=None)
        assert (script, shown(sva, job).tail, job.exit_code) == (script, f"{MASKED}\n", 3)


def test_watching_for_secrets_does_not_show_in_a_script(sva):
    Path(".env").write_text(f"PAY_KEY={TOKEN}\n")
    Path("start-up").write_text("greeting=hello")
    script = (
        "[[ abc =~ b ]]; set -a; . .env; false | true; echo ${PIPESTATUS[*]} $BASH_REMATCH "
        "$greeting; : last; echo $_; env | grep -c sva_; . .env; exit 3"
    )
    job = sva.run(script, env={"HOME": os.getcwd(), "BASH_ENV": "~/start-${NONE-up}"}, wait=None)
    assert (job.tail, job.exit_code, job.failed_stages) == ("1 0 b hello\nlast\n0\n", 3, [])


@pytest.mark.parametrize("options", [{}, {"watch_pipelines": True}, {"session": True}], ids=str)
def test_a_script_whose_functions_inherit_traps_runs_as_in_plain_bash(sva, gate, options):
    Path(".env").write_text(f"A=1\nDB=postgres://app:{TOKEN}@db\n")
    for script in [
        "set -T; . .env; f() { echo $-; }; f; (f); echo $(f); : last; echo $_",
        "set -euT; . .env; false | true; echo ${PIPESTATUS[*]}; exit 3",
        "shopt -s extdebug; . .env; echo one; echo two",
        ". .env; trap 'echo returned' RETURN; set -T; f() { echo in; }; f; echo done",
        "set -T; . .env; f() { :; }; for i in {1..20000}; do f; done; echo $i",
    ]:
        Path("script").write_text(script)
        plain = subprocess.run(["bash", "script"], capture_output=True, text=True)
        job = sva.run(script, wait=None, timeout=20, **options)
        assert (script, job.tail, job.exit_code) == (script, plain.stdout, plain.returncode)

    job = sva.for_owner("new").start(f"set -T; . .env; echo $DB; {gate}", **options)
    printed(job, TOKEN)
    assert shown(sva, job).tail == "postgres://app:[masked $DB]@db\n"


def test_a_finished_job_is_masked_after_a_crash_and_after_its_files_are_gone(box, sva):
    env = {"PAY_KEY": TOKEN}
    job = sva.run("echo $PAY_KEY", env=env, wait=None)
    assert (job.tail, files_with_the_token()) == (f"{TOKEN}\n", {"output"})
    labelled = sva.run(["true", TOKEN], env=env, labels={"by": TOKEN}, wait=None)
    box.restart_daemon()
    assert shown(sva, job).tail == f"{MASKED}\n"
    sva.clean(retention=0)
    labelled = shown(sva, labelled)
    assert (labelled.command, labelled.labels) == (f"true {MASKED}", {"by": MASKED})


def test_a_secret_is_masked_in_the_later_jobs_of_its_owner_alone(box, sva):
    Path(".env").write_text(f"PAY_KEY={TOKEN}\n")
    assert sva._request(text := wire.Mask(TOKEN)) == TOKEN
    sva.run(". .env", wait=None)
    later = sva.run("cat .env", wait=None)
    assert shown(sva, later).tail == f"PAY_KEY={MASKED}\n"
    box.restart_daemon()
    assert (sva._request(text), sva.for_owner("other")._request(text)) == (MASKED, TOKEN)


def test_a_service_keeps_its_secrets_through_a_restart(sva, gate):
    command = f"echo $PAY_KEY; {gate}"
    first = sva.start(command, env=os.environ | {"PAY_KEY": TOKEN}, service=True, name="api")
    printed(second := sva.restart(first.id), TOKEN)
    assert shown(sva, second).tail == f"{MASKED}\n"


@pytest.mark.parametrize("after", [5, 490], ids=["whole", "cut"])
def test_a_prompt_has_no_part_of_a_secret(sva, after):
    command = f'read -p "$PAY_KEY {"?" * after}"'
    job = sva.start(command, env={"PAY_KEY": TOKEN}, pty=True)
    until(lambda: sva.get(job.id).needs_input)
    assert TOKEN[-6:] not in repr(shown(sva, job))


def test_a_leftover_shows_no_part_of_a_secret(sva):
    command = f"flock -s . sh -c 'sleep 99; : {'x' * 165}' $PAY_KEY &"
    job = sva.run(command, env=os.environ | {"PAY_KEY": TOKEN}, wait=None)
    leftovers = repr(shown(sva, job).leftovers)
    assert ("xxx" in leftovers, TOKEN[:4] in leftovers) == (True, False)
