"""The agent tools for a loop of your own, on the OpenAI or Anthropic APIs. It needs neither SDK.

adapter = Adapter(AsyncClient(owner="chat-42"), "anthropic")
delivery = await adapter.answer(messages, Step(turn=3, run=1, step=2))
save(messages + delivery.messages)
await adapter.saved(delivery)
"""

from ._adapter import Adapter, Delivery, Step
from ._formats import Api, ToolCall

__all__ = ["Adapter", "Api", "Delivery", "Step", "ToolCall"]
