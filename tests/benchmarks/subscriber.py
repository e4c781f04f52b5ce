"""A program that hears so many jobs end, and only then prints when it heard each."""

import sys
import time
from itertools import islice

from supervisord_agent_client import Client

if __name__ == "__main__":
    with Client(autostart=False, patience=60) as client:
        events = client.events()
        print("subscribed", flush=True)
        heard = (time.time() for event in events if event.type == "job.finished")
        print(list(islice(heard, int(sys.argv[1]))))
