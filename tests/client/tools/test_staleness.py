"""A result is about the code that is there now, or says that it is not."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest

from supervisord_agent.files import project
from tests.client.tools.conftest import Agent
from tests.harness import printed, until


def save(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(str(time.time_ns()))


def now():
    """A moment after every earlier change and before every later one, by the files' clock."""
    moment, probe = time.time(), Path(os.environ["SVA_CONFIG"])
    until(lambda: probe.touch() or probe.stat().st_ctime > moment)
    return moment


def named_in(text):
    return re.findall(r"OUT OF DATE: (.*?)\.(?:$|<|\n| [A-Z])", text)


async def begin(hasty, command, **arguments):
    job = (await hasty("shell", command=command, **arguments)).job
    printed(job, "passed")
    now()
    return job


async def test_the_refusal_and_the_result_name_what_was_edited_meanwhile(hasty, gate):
    save("src/app.py", "src/other.py")
    await begin(hasty, command := f"echo 1 passed; {gate}")
    assert "Get its result" in (await hasty("shell", command=command)).text
    save("src/app.py")
    refusal = await hasty("shell", command=command)
    assert (refusal.is_error, named_in(refusal.text)) == (True, ["src/app.py"])
    assert "Get its result" not in refusal.text
    gate.open()
    assert named_in((await hasty("job_wait")).text) == ["src/app.py"]


@pytest.mark.parametrize("route", ["job_output", "job_cancel", "another result", "hook"])
async def test_an_edit_after_the_end_counts_however_the_result_arrives(hasty, gate, route):
    job = await begin(hasty, f"echo 1 passed; {gate}", name="tests")
    gate.open()
    await hasty.client.wait(job.id)
    now()
    save("app.py")
    if route == "hook":
        ((_, text),) = await Agent(hasty.client).tools.take_notifications()
    elif route == "another result":
        text = (await hasty("job_list")).text
        assert "ago, and files have changed since." in text
    else:
        text = (await hasty(route, job_id="tests")).text
    assert named_in(text) == ["app.py"]


async def test_what_a_command_writes_itself_is_no_news(agent, hasty, gate):
    assert "OUT OF DATE" not in (await agent("shell", command="echo 1 > app.py")).text
    await begin(hasty, f"echo 1 passed; {gate}; date > out.txt; date | tee -a log.md; mkdir .cache")
    gate.open()
    assert "OUT OF DATE" not in (await hasty("job_wait")).text


async def test_an_edit_stands_out_among_a_builds_files_in_the_project_that_it_entered(hasty, gate):
    save("lib/.git/HEAD", "lib/src/main.c", "lib/tests/run")
    await begin(hasty, f"cd lib/tests && echo passed && {gate} && touch {{1..30}}.o")
    save("lib/src/main.c", "another-project/main.c")
    gate.open()
    (names,) = named_in((await hasty("job_wait")).text)
    assert re.fullmatch(r"lib/src/main\.c(, lib/tests/\d+\.o){4} and 26 more", names)


def changed(since, directory=".", seconds=30):
    found = project.changes(project.Place(os.path.abspath(directory)), since, seconds, ())
    return sorted(path.removeprefix(f"{os.getcwd()}/") for path in found.times)


def test_ignored_files_do_not_count(box, monkeypatch):
    monkeypatch.setenv("HOME", str(box.root))
    save(".git/info/exclude", "web/.gitignore", "env/pyvenv.cfg")
    Path("../.gitconfig").write_text("[core]\n\texcludesFile = ~/ignored\n")
    Path("../ignored").write_text("*.mine\n")
    Path(".git/info/exclude").write_text("notes\n")
    Path(".gitignore").write_bytes(b"\xef\xbb\xbfbuild/\r\n*.o\r\n!keep.o\r\n")
    Path("web/.gitignore").write_text("/dist\n!a.o\n")
    since = now()
    save("build/a", "a.o", "web/dist/a", "notes", "a.mine", "env/lib/a.py", "node_modules/a/a.js")
    save("src/__pycache__/a.pyc", ".pytest_cache/a", "src/.a.py.swp", ".git/index")
    save(*(counted := [".eslintrc", "dist/a", "keep.o", "web/a.o", os.fsdecode(b"\xff.py")]))
    assert changed(since) == changed(since, "web") == counted


def test_a_rename_a_deletion_and_a_copy_with_its_old_time_all_count(box):
    save("a/moved", "b/deleted", "b/kept", "b/old.log", "c/copied", "d/gone")
    assert changed(since := now()) == []
    shutil.rmtree("d")
    os.unlink("b/old.log")
    os.rename("a/moved", "a/here")
    os.unlink("b/deleted")
    os.utime("c/copied", (0, 0))
    save("b/__pycache__/kept.pyc")
    os.mkdir("out")
    assert changed(since) == ["a/here", "a/moved", "b/deleted", "c/copied", "d/"]


def test_the_search_gives_up_in_time_and_leaves_a_whole_home_alone(box, monkeypatch):
    save("a", "b")
    assert not project.changes(project.Place(os.getcwd()), 0, 0, ()).is_complete
    assert changed(0) == ["a", "b"]
    monkeypatch.setenv("HOME", os.getcwd())
    assert changed(0) == changed(0, "/tmp") == []


async def test_a_deleted_source_and_a_file_that_an_option_names_count(hasty, gate):
    save("cart.py", "ci.ini")
    await begin(hasty, f"echo 1 passed --config=ci.ini --junit-xml=r.xml; {gate}; touch r.xml")
    save("ci.ini")
    os.unlink("cart.py")
    gate.open()
    assert named_in((await hasty("job_wait")).text) == ["cart.py, ci.ini"]


@pytest.mark.usefixtures("bubblewrap_works")
async def test_a_sandboxed_job_is_told_of_no_file_outside_its_workspace(agent):
    save("repo/.git/HEAD", "repo/app/a.py")
    boxed = Agent(agent.client, shell_wait=0.01, sandbox="workspace", cwd="repo/app")
    await begin(boxed, "echo passed; until [ -e b.py ]; do sleep 0.02; done")
    save("repo/outside.txt", "repo/app/b.py")
    assert named_in((await boxed("job_wait")).text) == ["b.py"]
