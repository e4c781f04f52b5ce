"""Changing a queue's slots and a job's priority while the daemon runs."""

from itertools import islice

import pytest

from supervisord_agent_client import Invalid, Queue


def test_set_slots_take_effect_at_once_and_override_the_settings_until_a_reset(box, gate):
    sva = box.serve(queues={"heavy": {"slots": 1}})
    with pytest.raises(Invalid, match="sva queue set"):
        sva.start("true", queue="new")
    for name, slots in (("new", 0), ("a\nb", 1), ("", 1)):
        with pytest.raises(Invalid):
            sva.set_queue(name, slots)
    jobs = [sva.start(str(gate), queue="heavy") for _ in range(3)]

    sva.set_queue("heavy", 2)
    assert [sva.get(job.id).state for job in jobs] == ["running", "running", "queued"]
    assert sva.get(jobs[2].id).waiting_for == "a slot in the queue 'heavy', which has 2"
    assert sva.set_queue("heavy", 1) == Queue("heavy", 1, 2, 1, paused=False, overridden=True)
    sva.set_queue("new", 4)
    sva.add_schedule("yearly", "@yearly", "true", queue="new")
    sva.pause_queue("new")

    box.configure(queues={"heavy": {"slots": 3}})
    box.restart_daemon()
    assert [(each.name, each.slots) for each in sva.queues()[1:]] == [("heavy", 1), ("new", 4)]
    assert sva.get(jobs[2].id).state == "queued"
    assert (sva.reset_queue("heavy").slots, sva.queues()[1].overridden) == (3, False)
    assert sva.get(jobs[2].id).state == "running"
    assert sva.reset_queue("new") is sva.reset_queue("new") is None
    assert not sva.set_queue("new", 1).paused


def test_a_new_priority_reorders_the_queue_and_lasts(box, sva, gate):
    sva.set_queue("default", 1)
    ahead = sva.start(str(gate))
    for name in "abcd":
        sva.start("true", name=name)
    assert sva.set_priority("c", 5).priority == sva.get("c").priority == 5
    sva.set_priority("a", -1)
    sva.set_priority("b", 1)
    sva.set_priority("b", 0)  # It keeps its age.
    with pytest.raises(Invalid, match="no longer queued"):
        sva.set_priority(ahead.id, 1)

    box.restart_daemon()
    gate.open()
    sva.wait("a")
    events = islice(sva.events(since=0), sva.status().seq)
    assert [each.job.name for each in events if each.type == "job.started"] == [None, *"cbda"]
    assert sva.set_priority("c", 5).ok  # A request that is sent again is no error.
    assert sva.restart("c").priority == 5
