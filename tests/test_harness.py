"""The box that the other tests run on."""

from tests.harness import our_processes, until


def test_a_daemon_that_a_waiting_client_starts_at_the_last_moment_is_stopped_too(box, sva):
    following = box.popen("logs", "-f", "--all")
    assert "until Ctrl-C" in following.stderr.readline()
    box.cleanup.callback(until, box.listening)  # Between the shutdown and the client's end.
    box.shut_down()
    assert not our_processes()
