import os
import signal
import sys
from pathlib import Path

import pytest

from supervisord_agent.system.linux import become_subreaper
from tests import fork_server
from tests.harness import Box
from tests.sandboxes import usable

# Without cached bytecode, each of the tests' many processes would compile the source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# The README's command leaves these out, to stay short on a busy machine too.
_LONGER_SUITES = [
    Path(__file__).parent / path
    for path in (
        *("client/ssh", "client/via", "compatibility", "daemon/identity", "faults", "fleet"),
        *("agents/test_typescript.py", "client/adapter/test_example.py", "client/integrations"),
        *("daemon/test_pid_one.py", "system/test_kernel.py"),
        *("agents/test_builtin_shell.py", "agents/test_opencode.py", "agents/test_profiles.py"),
        *("agents/test_claude_code_rules.py", "agents/test_codex_rules.py"),
        *("agents/test_keys.py", "agents/test_subagents.py", "cli/test_pace.py"),
        *("client/tools/test_directory_environments.py", "client/tools/test_users_shell.py"),
        *("daemon/api/test_request_limits.py", "idle/test_leftovers.py"),
    )
]

# These are about how a process starts, or what it inherits, so no fork server stands in.
_REALLY_EXECUTED = [
    Path(__file__).parent / path
    for path in (
        *("cli/test_startup.py", "daemon/test_main.py", "daemon/test_pid_one.py"),
        *("daemon/identity/test_confinement.py", "daemon/identity/test_walls.py"),
        *("compatibility", "system", "test_prerequisites.py"),
    )
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.path.is_relative_to, _LONGER_SUITES)):
            item.add_marker("slow")


def pytest_sessionfinish():
    fork_server.stop_servers()


@pytest.fixture
def box(request, tmp_path, monkeypatch):
    """Fails its test if a process is left behind, or if the daemon or a keeper logged a crash."""
    become_subreaper()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # `pytest &` passes it on as ignored.
    if not any(map(request.path.is_relative_to, _REALLY_EXECUTED)):
        fork_server.use(monkeypatch)
    box = Box(tmp_path)
    for name in [name for name in os.environ if name.startswith("SVA_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SVA_HOME", str(box.home))
    monkeypatch.setenv("SVA_CONFIG", str(box.config))
    monkeypatch.chdir(box.work)
    yield box
    box.shut_down()
    assert "Traceback" not in box.logs()


@pytest.fixture
def sva(box):
    """A client of a daemon with the default settings. It never starts another daemon."""
    return box.serve()


@pytest.fixture
def gate(box):
    return box.gate()


@pytest.fixture
def bubblewrap_works():
    usable(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc"])
