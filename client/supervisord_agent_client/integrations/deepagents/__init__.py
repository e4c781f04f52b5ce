"""A deepagents backend whose commands run once, also when the agent is killed and resumed.

agent = create_deep_agent(model, backend=SvaBackend(), checkpointer=checkpointer)

The keys come from LangGraph's current task, and not from a middleware. So there is none to forget,
and subagents, which do not get their parent's middleware, have keys too.
"""

from ...platforms import missing_extra

try:
    from ._backend import SvaBackend
except ModuleNotFoundError:
    raise missing_extra("deepagents") from None

__all__ = ["SvaBackend"]
