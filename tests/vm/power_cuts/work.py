"""What each client orders. It follows from the owner's name, so host and guest agree on it."""

import random

from tests.faults.orders import FOREVER, Order

_BATCHES_A_CLIENT = 6


def _kinds(rng, earlier):
    nap = f"sleep {rng.uniform(0, 0.5):.3f}"
    return {
        "quick": {},
        "slow": {"pause": nap},
        "run": {"wait": rng.choice([0.3, 30])},
        "in a queue": {"options": {"queue": "narrow"}},
        "dependent": {"after": [order.key for order in earlier]},
        "retried": {"failures": rng.randint(1, 2), "options": {"retries": 2, "retry_delay": 0.01}},
        "cancelled": {"pause": rng.choice([nap, FOREVER]), "cancel": "at once"},
        "timed out": {"pause": FOREVER, "options": {"timeout": 0.5}},
    }


def batches(owner):
    rng, made = random.Random(owner), []
    for number in range(_BATCHES_A_CLIENT):
        batch = []
        for place in range(rng.randint(1, 4)):
            kind, fields = rng.choice(list(_kinds(rng, batch).items()))
            code = rng.choice([0, rng.randrange(256)])
            batch.append(Order(f"{owner} {number}.{place} {kind}", code, **fields))
        made.append(batch)
    return made


def orders(owner):
    return [order for batch in batches(owner) for order in batch]
