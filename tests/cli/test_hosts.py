"""Commands that are given hosts."""


def test_list_merges_hosts_and_names_one_that_fails(box, far):
    job = far.client().run("true")
    far.alias("two")
    far.alias("refusing", User="no-such-user")
    both = box.json("list", "--host", far.host, "--host", "two")
    assert [(each["host"], each["id"]) for each in both] == [(far.host, job.id), ("two", job.id)]
    partly = box.cli("list", "--host", "refusing", "--host", "two")
    assert partly.stdout.splitlines()[1].split()[:2] == ["two", job.id]
    assert (partly.returncode, "the jobs of refusing are missing" in partly.stderr) == (125, True)


def test_a_hint_names_the_host(box, far):
    left = box.cli("run", "--host", far.host, "--wait", "0", "sleep 99")
    assert f"`sva wait --host {far.host} j" in left.stderr
