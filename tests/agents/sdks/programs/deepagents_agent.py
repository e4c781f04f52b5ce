"""A deep agent with a checkpointer: BACKEND CHAT PROMPT. Without a prompt, it resumes."""

import sys

from deepagents import create_deep_agent
from deepagents_backends import BACKENDS
from langgraph.checkpoint.sqlite import SqliteSaver

backend, chat, *prompt = sys.argv[1:]
with SqliteSaver.from_conn_string(f"{chat}.db") as checkpointer:
    agent = create_deep_agent(
        "anthropic:scripted", backend=BACKENDS[backend](chat), checkpointer=checkpointer
    )
    request = {"messages": prompt} if prompt else None
    agent.invoke(request, {"configurable": {"thread_id": chat}}, durability="sync")
