"""The control socket with no client in between, so that any frame can be sent."""

import json

import zmq


def connect_dealer(box):
    """Returns a function from the frames of one request to its reply. Bytes go as they are."""
    context = box.cleanup.enter_context(zmq.Context())
    dealer = box.cleanup.enter_context(context.socket(zmq.DEALER))
    dealer.rcvtimeo, dealer.linger = 60_000, 0
    dealer.connect(box.client().status().endpoints.control)

    def ask(*frames):
        dealer.send_multipart(
            [each if isinstance(each, bytes) else json.dumps(each).encode() for each in frames]
        )
        return next(reply for reply in iter(dealer.recv_json, None) if "id" in reply)

    return ask
