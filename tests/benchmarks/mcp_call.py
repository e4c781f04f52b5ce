"""What a quick `shell` call costs over MCP. As a program, this is the server of an empty tool.

The call is set against that tool, on the same SDK and event loop, plus bash alone. Settings are the
defaults, so the guard is on and every commit is synced.
"""

import os
import statistics
import subprocess
import sys
import time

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
        connect([sys.executable, "-m", __spec__.name]) as theirs,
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


if __name__ == "__main__":
    uvloop.run(serve_an_empty_tool())
