"""A key, a service's name and a restart never stand in silence for other work."""

import pytest

from supervisord_agent_client import DuplicateJob, Invalid, KeyConflict

SHOW = 'echo "${AWS_PROFILE-none} ${KUBECONFIG-none} ${FRESH-none}"'


def test_a_key_stands_for_the_variables_that_were_given(box, sva, monkeypatch):
    first = box.json("run", "--key", "k", "--env", "WHERE=staging", "true")
    other = box.cli("run", "--key", "k", "--env", "WHERE=prod", "true")
    assert (other.returncode, "with another WHERE" in other.stderr) == (125, True)
    sva.clean(retention=0)
    for given in ({}, {"WHERE": "prod"}, {"WHERE": "staging", "DRY_RUN": "1"}):
        with pytest.raises(KeyConflict, match=first["id"]):
            sva.start("true", key="k", extra_env=given)
    assert sva.start("true", key="k", extra_env={"WHERE": "staging"}).id == first["id"]
    monkeypatch.setenv("WHERE", "staging")
    assert sva.start("true", key="k").id == first["id"]


def test_a_key_stands_for_an_inherited_target_but_not_for_the_rest_of_a_shell(store):
    shell = {"AWS_PROFILE": "staging", "PATH": "/bin", "GITHUB_ENV": "/step/1", "SHLVL": "1"}
    job = store.start("true", key="k", env=shell)
    later = shell | {"PATH": "/usr/bin", "GITHUB_ENV": "/step/2", "SHLVL": "2", "TERM_VERSION": "9"}
    assert store.start("true", key="k", env=later).id == job.id
    later |= {"ITERM_PROFILE": "Dark", "WORKSPACE": "/agent/2"}
    assert store.start("true", key="k", env=later).id == job.id
    with pytest.raises(KeyConflict, match="another ENV, REGION"):
        store.start("true", key="k", env=shell | {"ENV": "prod", "REGION": "eu"})
    for other in ({}, shell | {"AWS_PROFILE": "prod"}, shell | {"DATABASE_URL": "postgres://prod"}):
        with pytest.raises(KeyConflict, match=r"AWS_PROFILE|DATABASE_URL"):
            store.start("true", key="k", env=other)


def test_a_services_name_stands_for_its_variables_and_the_options_asked_for(store):
    def start(**options):
        return store.start("sleep 99", service=True, name="web", **options)

    given = {"extra_env": {"PORT": "1"}}
    job = start(ready_port=1, **given)
    assert start(**given).id == start(ready_port=1, **given).id == job.id
    with pytest.raises(DuplicateJob, match="another PORT"):
        start(extra_env={"PORT": "2"})
    with pytest.raises(DuplicateJob, match="ready_port 1, not 2"):
        start(ready_port=2, **given)
    with pytest.raises(DuplicateJob, match="another NODE_ENV"):
        start(env={"NODE_ENV": "production"}, **given)


def test_a_restart_keeps_the_old_jobs_target_whoever_asks(box, sva, monkeypatch):
    def restarted(**options):
        return sva.wait(sva.restart("deploy", **options).id).tail

    monkeypatch.setenv("AWS_PROFILE", "staging")
    sva.run(SHOW, name="deploy", wait=None)
    for name, value in {"AWS_PROFILE": "prod", "KUBECONFIG": "/prod", "FRESH": "token"}.items():
        monkeypatch.setenv(name, value)
    assert restarted() == "staging none token\n"
    sva.clean(retention=0)
    assert restarted() == "staging none token\n"
    assert restarted(extra_env={"AWS_PROFILE": "test"}) == restarted() == "test none token\n"


def test_a_restart_keeps_the_target_that_the_session_had(sva):
    def in_session(command, **options):
        job = sva.run(command, session=True, wait=None, **options)
        sva.keep_shell_state(job.id)
        return job

    first = in_session("export AWS_PROFILE=staging", key="k")
    deploy = in_session(SHOW)
    in_session("export AWS_PROFILE=prod KUBECONFIG=/prod FRESH=token")
    assert sva.wait(sva.restart(deploy.id).id).tail == "staging none token\n"
    assert sva.start(first.command, key="k", session=True).id == first.id


def test_a_secret_target_is_not_stored_and_a_restart_with_another_is_refused(box, sva, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hush-hush-1@staging")
    monkeypatch.setenv("API_HOST", "https://hush@example")
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", '{"auth": "hush"}')
    sva.run("echo $DATABASE_URL | cut -d@ -f2", name="migrate", wait=None)
    assert sva.wait(sva.restart("migrate").id).tail == "staging\n"
    assert not any(b"hush" in path.read_bytes() for path in box.home.glob("sva.db*"))
    monkeypatch.setenv("DATABASE_URL", "postgres://prod")
    with pytest.raises(Invalid, match=r"another DATABASE_URL.*--env"):
        sva.restart("migrate")
    assert sva.wait(sva.restart("migrate", extra_env={"DATABASE_URL": "@test"}).id).tail == "test\n"


def test_a_job_whose_target_was_never_recorded_takes_none_in_silence(box, sva, monkeypatch):
    job = sva.run(SHOW, key="k", extra_env={"FRESH": "given"}, wait=None)
    with box.database() as db:
        db.execute("UPDATE submissions SET target = NULL")
    monkeypatch.setenv("AWS_PROFILE", "prod")
    assert sva.start(SHOW, key="k", extra_env={"FRESH": "given"}).id == job.id
    with pytest.raises(KeyConflict, match="another FRESH"):
        sva.start(SHOW, key="k", extra_env={"FRESH": "other"})
    with pytest.raises(Invalid, match="another AWS_PROFILE"):
        sva.restart(job.id)


def test_the_key_of_a_restart_stands_for_that_restart(sva):
    first, twin = (sva.run("true", key=key, name=key, wait=None) for key in ("first", "twin"))
    again = sva.restart(first.id, key="again")
    assert sva.restart("first", key="again").id == again.id
    for job, key in ((first, "first"), (twin, "again")):
        with pytest.raises(KeyConflict, match="not a restart of this job"):
            sva.restart(job.id, key=key)
