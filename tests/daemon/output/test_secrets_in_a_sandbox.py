"""Apart from the others, which also run on old bashes in /tmp, where no sandbox can see them."""

import os

import pytest

from .test_secrets import MASKED, TOKEN, save, seen


@pytest.mark.usefixtures("bubblewrap_works")
def test_a_sandboxed_job_learns_nothing_of_a_file_outside_its_workspace(sva):
    save("outside/.env")
    save("project/guess", TOKEN)
    os.symlink("../outside/.env", "project/.env.link")
    options = {"cwd": "project", "sandbox": "workspace"}
    assert seen(sva, "cat guess # ../outside/.env", **options) == TOKEN
    save("project/.env")
    assert seen(sva, "cat guess", **options) == MASKED
