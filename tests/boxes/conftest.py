import pytest

from tests.boxes.bare import BareBox


@pytest.fixture
def bare(tmp_path):
    """Starts a `BareBox`, in the same folder each time. Fails its test if sva logged a crash."""
    boxes = []

    def start(**options):
        boxes.append(BareBox(tmp_path / "box", **options))
        return boxes[-1]

    yield start
    for box in boxes:
        box.stop()
        for log in (box.log, box.path("/sva/home/daemon.log")):
            assert not log.exists() or "Traceback" not in log.read_text()
