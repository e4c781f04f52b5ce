"""The layout of the source: who may import whom, and where SQL and Linux may appear."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import supervisord_agent
import supervisord_agent_client

# A module may import only from its own layer and those above. Its layer is the longest name here
# that is a prefix of its own.
IMPORT_ORDER = """
    supervisord_agent_client._version
    supervisord_agent_client.protocol.errors
    supervisord_agent_client.hosts
    supervisord_agent_client.platforms
    supervisord_agent_client.text
    supervisord_agent_client.units
    supervisord_agent_client.protocol
    supervisord_agent_client.passages
    supervisord_agent_client.whole_file
    supervisord_agent_client.home
    supervisord_agent_client.builds
    supervisord_agent_client.systemd
    supervisord_agent_client._client.connection
    supervisord_agent_client._client.origin
    supervisord_agent_client._client.file_access
    supervisord_agent_client._client.link
    supervisord_agent_client._client.callbacks
    supervisord_agent_client._client.local
    supervisord_agent_client._remote
    supervisord_agent_client._client
    supervisord_agent_client
    supervisord_agent_client.fleet
    supervisord_agent_client.tools
    supervisord_agent_client.adapter
    supervisord_agent_client.integrations

    supervisord_agent
    supervisord_agent._version
    supervisord_agent.prerequisites
    supervisord_agent.secret_values
    supervisord_agent.settings
    supervisord_agent.system
    supervisord_agent.files
    supervisord_agent.keeper
    supervisord_agent.rules
    supervisord_agent.shell
    supervisord_agent.store
    supervisord_agent.idle
    supervisord_agent.daemon
    supervisord_agent.daemon.identity
    supervisord_agent.daemon.output
    supervisord_agent.daemon.supervision
    supervisord_agent.daemon.dispatcher
    supervisord_agent.daemon.cleaner
    supervisord_agent.daemon.conversation
    supervisord_agent.daemon.api
    supervisord_agent.daemon.conversation.tools
    supervisord_agent.daemon.serve
    supervisord_agent.daemon.main
    supervisord_agent.remote
    supervisord_agent.systemd
    supervisord_agent.harnesses
    supervisord_agent.doctor
    supervisord_agent.cli.display
    supervisord_agent.cli.tty
    supervisord_agent.cli.top
    supervisord_agent.cli
    supervisord_agent.__main__
""".split()  # noqa: SIM905

SQL = re.compile(
    r"\b(SELECT|INSERT (OR \w+ )?INTO|DELETE FROM|UPDATE \w+ SET|PRAGMA)\b|\.execute(?!\(command)"
)
LINUX = re.compile(
    r"/proc/|/sys/|ctypes|\b(O_PATH|SOCK_NONBLOCK|SOCK_SEQPACKET|splice)\b"
    r"|(event|mem|timer|signal|pid)fd|prctl|epoll|inotify"
)

ROOTS = [Path(each.__file__).parent for each in (supervisord_agent, supervisord_agent_client)]
SOURCES = {
    ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for root in ROOTS
    for path in root.rglob("*.py")
}


def imports_of(module):
    """Our own modules that it imports, inside functions too."""
    path = SOURCES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found.update(each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            named = (f"{base}.{each.name}" for each in node.names)
            found.update(name if name in SOURCES else base for name in named)
    return found & SOURCES.keys()


IMPORTS = [(module, imported) for module in SOURCES for imported in imports_of(module)]


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def layer_of(module):
    layer = max((each for each in IMPORT_ORDER if is_within(module, each)), key=len)
    return IMPORT_ORDER.index(layer)


def modules_with(pattern):
    return {module for module, path in SOURCES.items() if pattern.search(path.read_text())}


def test_each_layer_imports_only_those_above_it():
    assert set(IMPORT_ORDER) <= SOURCES.keys()
    packages = {module for module in SOURCES if module.count(".") <= 1}
    assert packages <= set(IMPORT_ORDER)
    assert ("supervisord_agent.daemon.serve", "supervisord_agent.store.writer") in IMPORTS
    assert [(a, b) for a, b in IMPORTS if layer_of(b) > layer_of(a)] == []


def test_there_is_no_import_cycle():
    order = TopologicalSorter({module: imports_of(module) for module in SOURCES}).static_order()
    assert set(order) == SOURCES.keys()


def test_no_package_imports_a_private_module_of_another():
    """The daemon's package may use the client's own, since the two are released together."""
    owners = [(a, b, b.rpartition("._")[0]) for a, b in IMPORTS if "._" in b]
    owners = [(a, b, owner) for a, b, owner in owners if owner != "supervisord_agent_client"]
    assert owners
    assert [(a, b) for a, b, owner in owners if not is_within(a, owner)] == []


def test_all_sql_is_in_the_store():
    assert {module.rpartition(".")[0] for module in modules_with(SQL)} == {
        "supervisord_agent.store"
    }


def test_only_system_and_the_keeper_know_linux():
    assert {".".join(module.split(".")[:2]) for module in modules_with(LINUX)} == {
        "supervisord_agent.system",
        "supervisord_agent.keeper",
        "supervisord_agent_client.platforms",  # The client stands apart, so it has its own.
    }


def test_keepers_load_only_the_standard_library_and_start_no_thread():
    program = (
        f"import sys; sys.path.append({str(ROOTS[0].parent)!r}); "
        "import supervisord_agent.keeper.launcher; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True)
    packages = {name.partition(".")[0] for name in modules.split()}
    assert packages - sys.stdlib_module_names == {"__main__", "supervisord_agent"}
    assert not packages & {"threading", "asyncio"}
