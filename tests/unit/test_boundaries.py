"""What must stay in step, and what must stay apart."""

import subprocess
import sys
from pathlib import Path

import supervisord_agent
from supervisord_agent_client import Options, wire


def test_the_typed_keywords_are_the_wire_types_fields():
    on_the_wire = set(wire.JobSpec.__struct_fields__) - {"command"}
    assert set(Options.__annotations__) - {"extra_env"} == on_the_wire


def test_keepers_load_only_the_standard_library_and_start_no_thread():
    root = Path(supervisord_agent.__file__).parent.parent
    program = (
        f"import sys; sys.path.append({str(root)!r}); "
        "import supervisord_agent.keeper.launcher; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True)
    packages = {name.partition(".")[0] for name in modules.split()}
    assert packages - sys.stdlib_module_names == {"__main__", "supervisord_agent"}
    assert not packages & {"threading", "asyncio"}
