"""A program that waits for a given number of jobs to finish, then prints when it heard of each.

Given an endpoint, it is a bare ZeroMQ subscriber, and counts each message as a finished job.
"""

import sys
import time
from itertools import islice

import zmq

from supervisord_agent_client import Client


def finished_events():
    with Client(autostart=False, patience=60) as client:
        events = client.events()
        print("subscribed", flush=True)
        yield from (event for event in events if event.type == "job.finished")


def messages(endpoint):
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.connect(endpoint)
        socket.subscribe("")
        print("subscribed", flush=True)
        yield from iter(socket.recv, None)


if __name__ == "__main__":
    source = messages(sys.argv[2]) if sys.argv[2:] else finished_events()
    print([time.time() for _ in islice(source, int(sys.argv[1]))])
    source.close()
