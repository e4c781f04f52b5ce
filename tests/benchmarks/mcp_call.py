"""What a quick `shell` call costs over MCP: `python -m tests.benchmarks.mcp_call`.

It is set against an empty tool on the same SDK and event loop, plus bash alone. Settings are the
defaults, so the guard is on and every commit is synced. Exits 1 if the target is missed.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop
from mcp import Client, StdioServerParameters, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from tests.harness import SVA

COMMAND = "echo hello"
ROUNDS = 20
CALLS_A_ROUND = 50
TARGET_MS = 5


async def serve_an_empty_tool():
    async def list_tools(context, params):
        return types.ListToolsResult(
            tools=[types.Tool(name="empty", input_schema={"type": "object"})]
        )

    async def call_tool(context, params):
        return types.CallToolResult(content=[])

    server = Server("empty", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def connect(argv):
    server = StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ))
    return Client(server)


def run_bash():
    subprocess.run(["bash", "-c", COMMAND], capture_output=True, check=True)


async def medians():
    """In ms. Rounds alternate to share the noise, and the first only warms up."""
    async with (
        connect([*SVA, "mcp"]) as ours,
        connect([sys.executable, "-m", __spec__.name, "--serve"]) as theirs,
    ):

        async def shell():
            result = await ours.call_tool("shell", {"command": COMMAND})
            assert result.structured_content["tail"] == "hello\n"

        async def empty():
            await theirs.call_tool("empty", {})

        async def bash():
            run_bash()

        times = {shell: [], empty: [], bash: []}
        for _ in range(ROUNDS + 1):
            for call, taken in times.items():
                for _ in range(CALLS_A_ROUND):
                    began = time.perf_counter()
                    await call()
                    taken.append(time.perf_counter() - began)
    return [statistics.median(taken[CALLS_A_ROUND:]) * 1000 for taken in times.values()]


def main():
    # Not /tmp, which is often a tmpfs, where a synced commit is free.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        settings = Path(scratch, "config.toml")
        settings.touch()
        os.environ.update(SVA_HOME=f"{scratch}/home", SVA_CONFIG=str(settings), SVA_HOST="")
        try:
            shell, empty, bash = asyncio.run(medians())
        finally:
            subprocess.run([*SVA, "shutdown"], capture_output=True, check=True)
    added = shell - empty - bash
    missed = added >= TARGET_MS
    print(f"shell({COMMAND!r}) {shell:.2f} ms, an empty tool {empty:.2f} ms, bash {bash:.2f} ms")
    print(f"ratio to their sum: {shell / (empty + bash):.2f}")
    print(f"ms added: {added:.2f}  (target: under {TARGET_MS}{', MISSED' * missed})")
    return int(missed)


if __name__ == "__main__":
    sys.exit(uvloop.run(serve_an_empty_tool()) if "--serve" in sys.argv else main())
