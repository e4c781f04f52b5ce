"""Jobs as MCP resources."""

import asyncio

import msgspec
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from supervisord_agent_client import AsyncClient, Invalid, Job, NotFound, SvaError
from supervisord_agent_client.text import one_line
from supervisord_agent_client.tools import AgentTools

_PREFIX = "sva://jobs/"
_MIME_TYPE = "application/json"
_PAGE = 100
_RESOURCE_NOT_FOUND = -32002  # From protocol version 2026-07-28 on, it is "invalid params".


def uri_of(job_id: str) -> str:
    return _PREFIX + job_id


def job_id_in(uri: str) -> str:
    if not uri.startswith(_PREFIX):
        raise NotFound(f"There is no resource {uri!r}. A job's is {uri_of('<id>')}.")
    return uri.removeprefix(_PREFIX)


async def job_at(client: AsyncClient, context: ServerRequestContext, uri: str) -> Job:
    try:
        return await client.get(job_id_in(uri))
    except (NotFound, Invalid) as error:  # Invalid: no job could have such an id.
        is_modern = context.protocol_version in MODERN_PROTOCOL_VERSIONS
        code = types.INVALID_PARAMS if is_modern else _RESOURCE_NOT_FOUND
        raise MCPError(code, str(error), {"uri": uri}) from None
    except SvaError as error:
        raise _as_mcp_error(error) from None


def link_to(job: Job) -> types.ResourceLink:
    return types.ResourceLink(uri=uri_of(job.id), name=_name(job), mime_type=_MIME_TYPE)


def _as_mcp_error(error: SvaError) -> MCPError:
    callers_fault = error.code in ("not_found", "invalid")
    return MCPError(types.INVALID_PARAMS if callers_fault else types.INTERNAL_ERROR, str(error))


def _name(job: Job) -> str:
    return f"{job.id}: {one_line(job.command[:200])}"


class Resources:
    def __init__(self, client: AsyncClient, tools: AgentTools) -> None:
        self._client = client
        self._tools = tools

    async def page(
        self, context: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        try:
            jobs = await self._client.list(before=params.cursor if params else None, limit=_PAGE)
            jobs = await asyncio.gather(*map(self._tools._mask_job, jobs))
        except SvaError as error:
            raise _as_mcp_error(error) from None
        return types.ListResourcesResult(
            resources=[
                types.Resource(
                    uri=uri_of(job.id), name=_name(job), description=job.state, mime_type=_MIME_TYPE
                )
                for job in jobs
            ],
            next_cursor=jobs[-1].id if len(jobs) == _PAGE else None,
        )

    async def templates(
        self, context: ServerRequestContext, params: types.PaginatedRequestParams | None
    ) -> types.ListResourceTemplatesResult:
        template = types.ResourceTemplate(
            uri_template=uri_of("{id}"),
            name="job",
            description="A job's state, exit code and the last 30,000 bytes of its output.",
            mime_type=_MIME_TYPE,
        )
        return types.ListResourceTemplatesResult(resource_templates=[template])

    async def read(
        self, context: ServerRequestContext, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        """Leave the result unread: a harness may show it to the user and not to the model."""
        job = await job_at(self._client, context, params.uri)
        text = msgspec.json.encode(await self._tools._mask_job(job)).decode()
        return types.ReadResourceResult(
            contents=[types.TextResourceContents(uri=params.uri, mime_type=_MIME_TYPE, text=text)]
        )
