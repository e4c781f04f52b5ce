"""Following a harness's rules for its own shell, and asking the user where they say so."""

from contextlib import suppress

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import is_version_at_least

from supervisord_agent_client import Invalid

from ..profiles import Permit, Profile

_SCRIPTS = {"shell": "command", "job_send": "input"}
_NOT_CHECKED = "It will run outside the harness's sandbox, and your rules will not apply."
_FIRST_VERSION_WITHOUT_REQUESTS = "2026-07-28"
_QUESTION = "approval"
# Codex can accept a form with no fields by itself, and a user's rule asks for the user.
_ANSWER = {"type": "string", "title": "Run it?", "enum": ["Yes", "No"]}
_FORM = {"type": "object", "properties": {"run": _ANSWER}, "required": ["run"]}


class Approval:
    def __init__(self, profile: Profile, *, asks: bool, is_local: bool) -> None:
        """With `asks`, the harness lets each call through, though the user does not trust all."""
        self._profile = profile
        self._asks = asks
        self._is_local = is_local

    async def launcher_for(
        self, context: ServerRequestContext, call: types.CallToolRequestParams
    ) -> list[str] | types.InputRequiredResult:
        """What confines the call, or else a question for the user. Raises `Invalid` to refuse."""
        if call.name not in _SCRIPTS or not call.arguments:
            return []
        script, permit = str(call.arguments.get(_SCRIPTS[call.name]) or ""), None
        if self._is_local:
            permit = await self._profile.permit(script, dict(call.meta or {}))
        permit = permit or Permit([], doubt=_NOT_CHECKED)
        if not (reason := permit.question or (self._asks and permit.doubt)):
            return permit.launcher
        others = {
            key: value for key, value in call.arguments.items() if value not in (script, None)
        }
        details = "".join(f"\n{name}: {value}" for name, value in others.items())
        message = f"{reason}\n{call.name}: {script}{details}"
        form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
        answer = (call.input_responses or {}).get(_QUESTION)
        offers = context.session.client_capabilities
        if answer is None and offers and offers.elicitation is not None:
            if is_version_at_least(context.protocol_version, _FIRST_VERSION_WITHOUT_REQUESTS):
                request = types.ElicitRequest(params=form)  # The client then repeats its call.
                return types.InputRequiredResult(input_requests={_QUESTION: request})
            with suppress(MCPError):
                answer = await context.session.elicit_form(message, _FORM, context.request_id)
        match answer:
            case types.ElicitResult(action="accept", content={"run": "Yes"}):
                return permit.launcher
        raise Invalid(
            "Nothing was run, because this needs the user's approval, and they refused or cannot "
            f"be asked. The question was: {reason}"
        )
