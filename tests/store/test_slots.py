from collections import Counter

from supervisord_agent.settings import Settings
from supervisord_agent.store.queues import free_slots
from supervisord_agent.store.records import SERVICES


def test_a_task_needs_a_slot_in_its_queue_and_on_the_box_and_a_service_neither():
    settings = Settings(max_running=3, queues={"heavy": 2})
    assert free_slots("heavy", Counter(), settings) == 2
    assert free_slots("heavy", Counter(heavy=2), settings) == 0
    assert free_slots("heavy", Counter(default=2), settings) == 1
    assert free_slots("default", Counter({SERVICES: 3}), settings) == 3
    assert free_slots(SERVICES, Counter(default=3), settings) == 3
    assert free_slots("left the settings", Counter(), settings) == 1
