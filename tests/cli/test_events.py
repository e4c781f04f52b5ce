"""`sva events --exec`, its cursor and its recipes, and prompts in `sva inbox`."""

import json
import os
import re
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.harness import SVA, until

DOCS = Path(__file__).parents[2] / "docs"
AWKWARD = """-u $(touch ran) `touch ran`; '" <b>&amp; \\n é"""


def handled():
    lines = Path("log").read_text().splitlines() if Path("log").exists() else []
    return [json.loads(line)["job"]["name"] for line in lines]


def test_a_command_gets_each_matching_event_through_kills_and_failures(box, sva):
    command = ["events", "--state", "failed", "--exec", "test ! -e broken && cat >> log"]
    sva.run("false", name="before the first run")
    listener = box.popen(*command)
    cursor = until(lambda: next(box.home.glob("cursors/*"), None))

    def caught_up():
        return cursor.read_text().split()[1:] == [str(sva.status().seq)]

    until(caught_up)
    assert "Another `sva events`" in box.cli(*command).stderr
    sva.run("false", name=AWKWARD)
    box.stop_daemon()
    until(box.listening)  # The listener starts another.
    sva.run("true", name="no match")
    until(caught_up)
    listener.kill()
    listener.wait()
    sva.run("false", name="missed")
    sva.run("false", name="missed too")

    Path("broken").touch()
    failed = box.cli(*command)
    assert (failed.returncode, str(cursor) in failed.stderr) == (3, True)
    Path("broken").unlink()
    assert box.cli(*command, "--no-follow").returncode == 0
    assert handled() == [AWKWARD, "missed", "missed too"]
    assert not Path("ran").exists()


def test_filters_combine_and_a_cursor_that_does_not_fit_is_never_used_in_silence(box, sva):
    def events(*flags):
        return box.cli("events", "--no-follow", "--json", "--cursor", "cursor", *flags)

    labels = {"a": "1", "b": "2"}
    wanted = sva.run(f"true {'x' * 100_000}", name="x", labels=labels)  # More than a pipe holds.
    sva.run("true", name="x", labels={"a": "1"})
    sva.run("true", name="y", labels=labels)
    box.client("other").run("true", name="x", labels=labels)
    filters = "--type job.finished --name x --name z --label a=1 --label b=2 --owner default"
    result = events(*shlex.split(filters), "--exec", "echo chatter")
    assert (json.loads(result.stdout)["job"]["id"], result.stderr) == (wanted.id, "chatter\n")

    assert "past the newest" in events("--since", "999").stdout
    assert events().stdout == ""

    Path("cursor").write_text("0123456789abcdef 1\n")
    assert json.loads(events().stdout)["error"]["code"] == "cursor_invalid"
    Path("cursor").write_text("version 3\n")
    assert "not a cursor" in events("--since", "0").stdout
    assert Path("cursor").read_text() == "version 3\n"


def test_a_hook_that_missed_events_handles_the_rest_and_then_fails_once(box, sva):
    sva.ack(sva.run("true").id)
    sva.clean(retention=0)
    sva.run("true", name="kept")
    Path("cursor").write_text(f"{sva.status().store_id} 0\n")
    command = ["events", "--name", "kept", "--cursor", "cursor", "--exec", "cat >> log"]
    result = box.cli(*command)
    assert (result.returncode, "events 1 to " in result.stderr) == (125, True)
    assert box.cli(*command, "--no-follow").returncode == 0
    assert handled() == ["kept", "kept"]


def heard(box, **options):
    """The jobs that one and the same hook is run for."""
    script = "jq -r .job.name # $URL"
    result = box.cli("events", "--no-follow", "--state", "failed", "--exec", script, **options)
    assert result.returncode == 0
    return result.stdout.split()


def test_a_hook_gets_every_event_in_each_directory_and_for_each_owner_and_variable(box, sva):
    sva.run("false", name="first")
    assert heard(box) == heard(box, cwd=box.root) == ["first"]
    assert heard(box, env=os.environ | {"SVA_OWNER": "other"}) == ["first"]
    sva.run("false", name="second")
    assert heard(box, env=os.environ | {"URL": "mended"}) == ["second"]
    assert (heard(box), heard(box)) == (["second"], [])


def test_each_directory_goes_on_from_a_cursor_of_version_0_3(box, sva):
    sva.run("false", name="handled")
    (box.home / "cursors").mkdir()
    status = sva.status()
    (box.home / "cursors/38530f40e599f0c6").write_text(f"{status.store_id} {status.seq:<20}\n")
    sva.run("false", name="missed")
    assert heard(box) == heard(box, cwd=box.root) == ["missed"]


def run_recipe(box, heading, **variables):
    """Run the first block under that heading of the docs, on the stored events."""
    text = (DOCS / "cli.md").read_text()
    script = re.search(rf"### {heading}\n.*?```sh\n(.*?)```", text, re.DOTALL)[1]
    define = f'sva() {{ {shlex.join(SVA)} "$@" --no-follow; }}\n'
    env = os.environ | {"HOME": str(box.root), "no_proxy": "*"} | variables
    return subprocess.run(["bash", "-c", define + script], env=env, capture_output=True).returncode


def test_the_recipes_notify_a_desktop_and_retry_a_webhook(box, sva):
    jobs = [sva.run("true"), sva.run("exit 4", name=AWKWARD), sva.run("exit 5")]
    notifier = box.work / "notify-send"
    notifier.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\" >> notified\n")
    notifier.chmod(0o755)
    assert run_recipe(box, "A desktop notification", PATH=f"{box.work}:{os.environ['PATH']}") == 0
    assert Path("notified").read_text().splitlines() == [
        *("--app-name=sva", "--", f"failed: {AWKWARD}"),
        *("--app-name=sva", "--", "failed: exit 5"),
    ]

    posts, statuses = [], iter([200, 503, 200, 200])

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(next(statuses))
            self.end_headers()

    server = box.cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Webhook))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    box.cleanup.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}/"
    assert [run_recipe(box, "A webhook", WEBHOOK_URL=url) for _ in range(2)] == [3, 0]
    assert [post["id"] for post in posts] == [jobs[n].id for n in (0, 1, 1, 2)]
    assert (posts[1]["name"], posts[1]["exit_code"]) == (AWKWARD, 4)
    assert not Path("ran").exists()


def test_the_inbox_can_wait_for_a_prompt_of_its_owner(box, sva, gate):
    asks = "printf 'Go on? '; read answer"
    theirs = box.client("other").start(asks, stdin=True)
    sva.wait(theirs.id, or_input=True)
    job = sva.start(f"{gate}; {asks}", stdin=True)
    assert sva.inbox(or_input=True) == []
    threading.Timer(0.1, gate.open).start()  # So that the call below is already waiting.
    assert [each.id for each in sva.inbox(30, or_input=True)] == [job.id]
    assert 'needs input at "Go on?"' in box.cli("inbox", "--wait", "--or-input").stdout
    assert sva.inbox() == []
    sva.send(job.id, "yes\n")
    sva.wait(job.id)
    assert [each.state for each in sva.inbox(or_input=True)] == ["succeeded"]
