"""A shell for language models: the tools that the MCP server and the adapter both offer.

tools = AgentTools(AsyncClient(owner="chat-42"))
result = await tools.call("shell", '{"command": "pytest -q"}', key="turn3/call9")
save(result.text)
await tools.acknowledge(result.endings)
"""

from ._definitions import INSTRUCTIONS, TOOLS, Tool
from ._definitions import JobSend as JobSend  # Names outside `__all__` are only for `sva mcp`.
from ._definitions import Shell as Shell
from ._definitions import parse as parse
from ._plain import PlainShell
from ._results import ToolResult
from ._results import message as message
from ._results import with_remarks as with_remarks
from ._toolbox import AgentTools

__all__ = ["INSTRUCTIONS", "TOOLS", "AgentTools", "PlainShell", "Tool", "ToolResult"]
