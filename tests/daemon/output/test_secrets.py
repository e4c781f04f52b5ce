"""Which secrets a job has, whoever reports it, and that none of them is stored for that."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from supervisord_agent_client.protocol import wire
from tests.faults.hung_mount import HangingMount
from tests.harness import named, printed, until
from tests.needs import require

TOKEN = "pk_live_4f9A7c1d2e3b8a7c6"
MASKED = "[masked $PAY_KEY]"


def shown(sva, job):
    return sva._request(wire.MaskJob(job.id, tail=True))


def files_with_the_token():
    """But for shell states, which must hold their variables."""
    home = Path(os.environ["SVA_HOME"])
    files = {*home.rglob("*")} - {*home.glob("sessions/*")}
    return {file.name for file in files if file.is_file() and TOKEN.encode() in file.read_bytes()}


def write_unrecognized(text):
    """The daemon skips a template, so only the job's shell can tell of these."""
    Path("vars.sample").write_text(text)


def test_a_running_job_is_masked_however_it_came_by_its_secret(sva, gate):
    write_unrecognized(f"PAY_KEY={TOKEN}\n")
    for number, script in enumerate(
        [
            "source vars.sample && echo $PAY_KEY",
            f"set -euo pipefail; . ./vars.sample && (echo $PAY_KEY; {gate})",
            "readonly IFS; export $(cat vars.sample); printenv PAY_KEY",
            'eval "$(cat vars.sample)"; echo $PAY_KEY',
            "PAY_KEY=$(cut -d= -f2 vars.sample); echo $PAY_KEY",
            "load() { . vars.sample; }; load; echo $PAY_KEY",
            "for i in {1..1100}; do :; done; . vars.sample; echo $PAY_KEY",
        ]
    ):
        options = [{}, {"watch_pipelines": True}, {"session": True}][number % 3]
        job = sva.for_owner(f"owner {number}").start(f"{script}; {gate}", **options)
        printed(job, TOKEN)
        assert (script, shown(sva, job).tail) == (script, f"{MASKED}\n")
        sva.cancel(job.id, grace=0)
    assert files_with_the_token() == {"output"}


def test_a_secret_is_found_by_the_end_of_the_script_that_gained_it(sva):
    write_unrecognized(f"PAY_KEY={TOKEN}\n")
    Path("key").write_text(f"{TOKEN}\n")
    for number, script in enumerate(
        [
            "export PAY_KEY=$(cat key) && (cd /; printenv PAY_KEY)",
            "main() { source vars.sample; echo $PAY_KEY; }; main",
            "read -r PAY_KEY <key; echo $PAY_KEY",
            'while read -r line; do export "$line"; done <vars.sample; echo $PAY_KEY',
            "case $1 in *) source\tvars.sample ;; esac; echo $PAY_KEY",
        ]
    ):
        job = sva.for_owner(f"owner {number}").run(f"{script} && (exit 3)", wait=None)
        assert (script, shown(sva, job).tail, job.exit_code) == (script, f"{MASKED}\n", 3)


def test_watching_for_secrets_does_not_show_in_a_script(sva):
    write_unrecognized(f"PAY_KEY={TOKEN}\n")
    Path("start-up").write_text("greeting=hello")
    script = (
        "[[ abc =~ b ]]; set -a; . vars.sample; false | true; echo ${PIPESTATUS[*]} $BASH_REMATCH "
        "$greeting; : last; echo $_; env | grep -c sva_; . vars.sample; exit 3"
    )
    job = sva.run(script, env={"HOME": os.getcwd(), "BASH_ENV": "~/start-${NONE-up}"}, wait=None)
    assert (job.tail, job.exit_code, job.failed_stages) == ("1 0 b hello\nlast\n0\n", 3, [])


@pytest.mark.parametrize("options", [{}, {"watch_pipelines": True}, {"session": True}], ids=str)
def test_a_script_whose_functions_inherit_traps_runs_as_in_plain_bash(sva, gate, options):
    write_unrecognized(f"A=1\nDB=postgres://app:{TOKEN}@db\n")
    for script in [
        "set -T; . vars.sample; f() { echo $-; }; f; (f); echo $(f); : last; echo $_",
        "set -euT; . vars.sample; false | true; echo ${PIPESTATUS[*]}; exit 3",
        "shopt -s extdebug; . vars.sample; echo one; echo two",
        ". vars.sample; trap 'echo returned' RETURN; set -T; f() { echo in; }; f; echo done",
        "set -T; . vars.sample; f() { :; }; for i in {1..20000}; do f; done; echo $i",
    ]:
        Path("script").write_text(script)
        plain = subprocess.run(["bash", "script"], capture_output=True, text=True)
        job = sva.run(script, wait=None, timeout=20, **options)
        assert (script, job.tail, job.exit_code) == (script, plain.stdout, plain.returncode)

    job = sva.for_owner("new").start(f"set -T; . vars.sample; echo $DB; {gate}", **options)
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
    write_unrecognized(f"PAY_KEY={TOKEN}\n")
    assert sva._request(text := wire.Mask(TOKEN)) == TOKEN
    sva.run(". vars.sample", wait=None)
    later = sva.run("cat vars.sample", wait=None)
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


def save(path, text=f"PAY_KEY={TOKEN}\n"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def seen(sva, command, **options):
    """By a new owner, who has learnt nothing from an earlier job."""
    sva = sva.for_owner(os.urandom(8).hex())
    return shown(sva, sva.run(command, wait=None, **options)).tail


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_secret_of_an_env_file_is_masked_whatever_loaded_it(sva, gate, shell):
    require(shutil.which(shell), shell)
    save(".env")
    save("program", "cut -d= -f2 .env")
    for number, script in enumerate(
        [
            "(source ./.env; echo $PAY_KEY)",
            "source ./.env && echo $PAY_KEY & wait",
            "PAY_KEY=$(cut -d= -f2 .env) printenv PAY_KEY",
            f"main() {{ . ./.env; echo $PAY_KEY; {gate}; }}; main",
            "sh program",
        ]
    ):
        command = f"{script}; {gate}"
        job = sva.for_owner(f"{number}").start(
            command if shell == "bash" else [shell, "-fc", command]
        )
        printed(job, TOKEN)
        assert (script, shown(sva, job).tail) == (script, f"{MASKED}\n")
        sva.cancel(job.id, grace=0)
    assert files_with_the_token() == {"output"}


def test_env_files_are_found_near_the_job_and_where_its_command_points(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.work / "home"))
    sva = box.serve()
    save("repo/app/key", TOKEN)
    save("repo/.git", "")
    for file, words, is_found in [
        *((f"repo/app/{name}", "", True) for name in (".env.local", "prod.env", ".envrc")),
        ("repo/.env", "", True),
        ("repo/app/api/.env", "cd api", True),
        ("repo/app/a b/c/.env", "cd 'a b' && cd c", True),
        ("repo/app/c d/.env", 'make -C "c d"', True),
        ("repo/app/deploy/.env", "docker compose -f deploy/compose.yml config", True),
        ("repo/app/config/a.env", "cat config/*.env", True),
        ("repo/app/api/keys.sh", "cd api; . keys.sh", True),
        ("other/vars", "docker run --env-file=$PWD/../../other/vars", True),
        ("home/.secrets", ". ~/.secrets", True),
        ("home/.secrets", '. "${HOME}/.secrets"', True),
        (".env", "", False),
        ("repo/app/api/.env", "", False),
        ("repo/app/keys.sh", "", False),
        ("repo/app/.env.example", "cat .env.example", False),
    ]:
        save(file)
        tail = seen(sva, f"cat key # {words}", cwd="repo/app")
        assert (file, words, tail) == (file, words, MASKED if is_found else TOKEN)
        os.unlink(file)


def test_env_files_are_read_as_people_save_them(sva):
    lines = [
        "\ufeffexport A_TOKEN=first-Zq7x",
        'B_TOKEN="never-closed-Zq7',
        "C_TOKEN = 'single $quoted Zq7' # note",
        'D_TOKEN="two\\nescaped-Zq7"',
        "what is this",
        "E_PASSWORD=pa$$word-Zq7 # note",
        "# OLD_TOKEN=retired-Zq7",
        "F_TOKEN=shell-way-Zq7; export F_TOKEN",
        "G_TOKEN=${G_TOKEN:-default-Zq7}",
        "PART=reused-Zq7",
        "DB=postgres://app:${PART}@db",
        'PRIVATE_KEY="line-one-Zq7\r\nline-two-Zq7"',
    ]
    save(".env", "\r\n".join(lines))
    tail = seen(sva, "cat .env; printf '\\n%s' escaped-Z{q,}7 'pa$word-Z'q7 shell-way-Z''q7")
    assert ("Zq7" in tail, "what is this" in tail, "app:${PART}@db" in tail) == (False, True, True)


def test_placeholders_and_code_are_not_masked(sva):
    template = "API_KEY=your-api-key-here\nDB_PASSWORD=change_me_123\nA_TOKEN=<paste it here>\n"
    files = {
        ".env": template,
        ".env.example": f"{template}STRIPE_SECRET=sk_test_123456\n",
        ".envrc": 'export A_TOKEN=$(vault read a)\nB_TOKEN="$OTHER_TOKEN"\nC_SECRET=$HOME/.c/d\n',
        "settings.py": 'SECRET_KEY = environ["SECRET_KEY"]\nAPI_KEY = Config.api_key\n',
        "README.md": "Set the key,\nlike this:\nAPI_KEY=abc123def456\n",
    }
    for name, text in files.items():
        save(name, text)
    assert seen(sva, f"cat {' '.join(files)}") == "".join(files.values())


def test_a_secret_stays_masked_after_its_file_has_changed_or_gone(box, sva):
    other = TOKEN[::-1]
    save("api/.env")
    first = sva.run("cat api/.env | tee copy.example", wait=None)
    assert shown(sva, first).tail == f"PAY_KEY={MASKED}\n"
    save("api/.env", f"PAY_KEY={other}\n")
    assert shown(sva, sva.run("cat api/.env", wait=None)).tail == f"PAY_KEY={MASKED}\n"
    shutil.rmtree("api")
    assert shown(sva, sva.run("cat copy.example", wait=None)).tail == f"PAY_KEY={MASKED}\n"
    box.restart_daemon()
    assert shown(sva, first).tail == f"PAY_KEY={MASKED}\n"


def test_a_secret_of_an_env_file_is_masked_in_other_jobs_after_a_restart(box, sva):
    save("api/.env")
    save("key", TOKEN)
    shown(sva, sva.run("cd api", wait=None))
    box.restart_daemon()
    assert shown(sva, sva.run("cat key", wait=None)).tail == MASKED
    assert (seen(sva, "cat key"), sva._request(wire.Mask(TOKEN))) == (TOKEN, TOKEN)


def test_a_secret_that_sva_could_not_know_is_masked_where_the_output_names_it(sva):
    save("key", TOKEN)
    save("api/.env")
    save("gone/.env")
    for command, expected in {
        "grep -r PAY_ ap?": "api/.env:PAY_KEY={}\n",
        "cat gone/.env; rm gone/.env": "PAY_KEY={}\n",
        "(env -i A_TOKEN=$(cat key) env)": "A_TOKEN={}\n",
        "sh -xc ': --token $(cat key)' 2>&1 | tail -1": "+ : --token {}\n",
    }.items():
        assert seen(sva, command) == expected.format("[masked $SECRET]")
    assert files_with_the_token() == {"output"}


def test_a_secret_of_a_settings_file_that_the_command_names_is_masked_without_its_label(sva):
    save("hosts.yml", f"github.com:\n  user: octocat\n  oauth_token: {TOKEN}\n")
    assert seen(sva, "awk '{print $2}' hosts.yml") == "\noctocat\n[masked $OAUTH_TOKEN]\n"


def test_env_files_are_not_read_for_a_job_that_nobody_wants_masked(sva):
    save(".env")
    job = sva.run("cat .env", wait=None)
    assert not Path(job.dir, "env-secrets").exists()
    shown(sva, job)
    assert Path(job.dir, "env-secrets").stat().st_mode & 0o777 == 0o600


def test_odd_files_hold_up_nothing(sva):
    os.mkfifo(".env.fifo")
    os.symlink("/dev/zero", ".env.device")
    os.symlink(".env.loop", ".env.loop")
    os.mkdir(".env.venv")
    save(".env.doubling", "A=xx\n" + "A=$A$A\n" * 100)
    save(".env.nested", f"A={'${B:-' * 2000}{'}' * 2000}\n{'x' * 100_000}!")
    save(".env")
    os.truncate(".env", 1 << 40)
    assert seen(sva, "head -1 .env; : /proc/self/environ /dev/stdin") == f"PAY_KEY={MASKED}\n"
    assert not named("sva-lookup")


def test_env_files_are_read_on_a_mount_that_could_hang_and_skipped_once_it_does(box):
    mount = HangingMount(box)
    mount.start_daemon()
    mount.mount()
    sva = box.client()
    save("elsewhere/.env")
    save("key", TOKEN)
    through_it = f"cat key # '{mount.path}/dir/../../work/elsewhere'"
    assert seen(sva, through_it) == MASKED
    mount.hang()
    try:
        assert seen(sva, through_it) == TOKEN
        os.symlink(mount.path / "dir/file", ".env.far")
        assert seen(sva, f"{through_it} elsewhere") == MASKED
        assert len(mount.unanswered) == 1
    finally:
        mount.recover()


def test_a_guess_at_an_env_file_is_not_confirmed(sva):
    save(".env")
    assert MASKED in shown(sva, sva.run("cat .env", wait=None)).tail
    assert sva._request(wire.Mask(TOKEN)) == TOKEN
