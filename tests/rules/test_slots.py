from collections import Counter

from supervisord_agent.rules.slots import SERVICES, free
from supervisord_agent.settings import Settings


def test_a_task_needs_a_slot_in_its_queue_and_on_the_box_and_a_service_neither():
    settings = Settings(max_running=3, queues={"heavy": 2})
    assert free("heavy", Counter(), settings) == 2
    assert free("heavy", Counter(heavy=2), settings) == 0
    assert free("heavy", Counter(default=2), settings) == 1
    assert free("default", Counter({SERVICES: 3}), settings) == 3
    assert free(SERVICES, Counter(default=3), settings) == 3
    assert free("left the settings", Counter(), settings) == 1
