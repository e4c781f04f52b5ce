"""The process that the campaign kills. Its runner and its client's line come from docs/runner.md.

It asks the campaign to pause and wake the box, and tells it when each call begins and ends. A
question is a line on stdout, and its answer is a line on stdin.
"""

import os
import pickle
import sys
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from supervisord_agent_client import Client
from tests.boxes import dial
from tests.docs.pages import PAGES, blocks, rows, spans

PAGE = PAGES["runner.md"]
CLIENTS = {
    through.split()[-1].lower(): spans(line)[0]
    for through, line, *_ in rows(PAGE, "through", "`sva` is")
}

_asking = threading.Lock()


def ask(question):
    with _asking:
        os.write(1, f"{question}\n".encode())
        if (answer := os.read(0, 100)) != b"ok\n":
            raise RuntimeError(answer)


class Steps(list):
    """Tells the campaign which step the runner has taken up."""

    def __getitem__(self, rest):
        for number, step in list(enumerate(self))[rest]:
            ask(f"step {number}")
            yield step


class Watched:
    """A client that tells the campaign while a call is in flight."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        return self._in_flight(name)(getattr(self._client, name))

    def follow(self, job_id):
        with self._in_flight("follow"):
            yield from self._client.follow(job_id)

    @contextmanager
    def _in_flight(self, name):
        ask(f"call {name}")
        yield
        ask("returned")


def main(folder, transport, port, patience):
    names = {
        "Client": partial(Client, patience=float(patience)),
        "wake": partial(ask, "wake"),
        "argv": [sys.executable, "-I", "-S", dial.__file__, port],
        "run_in_box": partial(dial.run, int(port)),
    }
    exec(blocks(PAGE, "python")[0], names)
    steps = Steps(pickle.loads(Path(folder, "steps").read_bytes()))
    with ExitStack() as stack:
        if transport == "nats":
            from supervisord_agent_client.fleet import Fleet

            names["fleet"] = stack.enter_context(Fleet(os.environ["SVA_NATS"]))
        sva = stack.enter_context(eval(CLIENTS[transport], names))
        names["work"](Watched(sva), steps, Path(folder, "progress"), partial(ask, "pause"))


if __name__ == "__main__":
    main(*sys.argv[1:])
