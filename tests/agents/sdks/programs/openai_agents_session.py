"""An ordinary openai-agents program with a session. The two backends differ in one line."""

import subprocess
import sys

from agents import (
    Agent,
    Runner,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    SQLiteSession,
)

from supervisord_agent_client.integrations.openai_agents import SvaExecutor

BACKEND, CHAT, *PROMPT = sys.argv[1:]


def output(command):
    ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    return ShellCommandOutput(ran.stdout, ran.stderr, ShellCallOutcome("exit", ran.returncode))


def with_subprocess(request):
    return ShellResult([*map(output, request.data.action.commands)])


session = SQLiteSession(CHAT, "chats.db")
shell = ShellTool(executor=SvaExecutor(session) if BACKEND == "sva" else with_subprocess)
agent = Agent("assistant", model="scripted", tools=[shell])
Runner.run_sync(agent, PROMPT[0] if PROMPT else "Go on.", session=session)
