"""`sva download`."""

import hashlib
from pathlib import Path


def test_result_files_are_shown_and_downloaded_inside_the_folder(box, sva):
    script = "mkdir a b; echo 1 > a/x; echo 2 > b/x; echo 3 > ../outside"
    result = box.cli(
        "run", "--name", "n", "--artifacts", "*/x", "--artifacts", "../outside", script
    )
    assert "3 result files" in result.stderr
    digest = hashlib.sha256(b"1\n").hexdigest()
    assert f"a/x  2 B  sha256 {digest}" in box.cli("show", "n").stdout
    copies = box.json("download", "n", "--to", "deep/copies")
    assert all(Path(copy).resolve().is_relative_to(box.work / "deep/copies") for copy in copies)
    assert sorted(Path(copy).read_text() for copy in copies) == ["1\n", "2\n", "3\n"]
    assert box.cli("download", "n", "b/x", "--to", "one").stdout == "one\n"
    assert Path("one").read_text() == "2\n"
