"""`sva cancel` and `sva signal`."""

import json
import signal


def test_signal_and_cancel(box, sva):
    a, b, c = (sva.start("exec sleep 99") for _ in range(3))
    assert box.cli("cancel", a.id, "typo").returncode == 125
    assert box.cli("signal", a.id, "hup").returncode == 0
    assert sva.wait(a.id).signal == signal.SIGHUP
    lines = box.cli("cancel", "--json", b.id, c.id).stdout.splitlines()
    assert [json.loads(line)["state"] for line in lines] == ["cancelled"] * 2
