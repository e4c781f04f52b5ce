"""The file tools of deepagents, which show no secret and write no mask."""

import errno
from base64 import b64decode
from collections.abc import Callable, Coroutine
from pathlib import PurePosixPath
from typing import Any, TypeVar

from deepagents.backends.protocol import (
    EditResult,
    FileDownloadResponse,
    FileUploadResponse,
    GrepResult,
    ReadResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox

from ... import AsyncClient
from ...protocol.conversation import refuse_masks
from ...protocol.errors import Invalid
from ...tools import PlainShell
from ._blocking import block_on
from ._caller import current_file_call, current_task, file_tool

T = TypeVar("T")

_LONGEST_MATCH = 100_000  # A line of a minified file can have megabytes.
# deepagents saves what the model was shown in these folders, so masks belong there.
_TRANSCRIPT_FOLDERS = {"conversation_history", "large_tool_results"}
_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
}


class FileTools(BaseSandbox):
    client: AsyncClient
    _mask_secrets: bool
    _shell: Callable[..., PlainShell]

    ls, als = file_tool(BaseSandbox.ls), file_tool(BaseSandbox.als)
    glob, aglob = file_tool(BaseSandbox.glob), file_tool(BaseSandbox.aglob)
    delete = file_tool(BaseSandbox.delete)

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return block_on(self.aread(file_path, offset, limit))

    @file_tool
    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        result = await super().aread(file_path, offset, limit)
        if not (data := result.file_data):
            return result
        if data["encoding"] != "base64":
            (data["content"],) = await self._masked([file_path], [data["content"]])
            return result
        text = b64decode(data["content"]).decode(errors="replace")
        if await self._masked([file_path], [text]) == [text]:
            return result
        return ReadResult(error=f"{file_path} holds a secret and is not UTF-8. Print it with cat.")

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        return block_on(self.agrep(pattern, path, glob, max_count=max_count))

    @file_tool
    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        result = await super().agrep(pattern, path, glob, max_count=max_count)
        matches = result.matches or []
        paths = [path or ".", *(match["path"] for match in matches)]
        # Mask first and cut second, or half a secret would show.
        texts = await self._masked(paths, [each["text"][: 2 * _LONGEST_MATCH] for each in matches])
        for match, text in zip(matches, texts, strict=True):
            match["text"] = text[:_LONGEST_MATCH]
        return result

    async def _masked(self, paths: list[str], texts: list[str]) -> list[str]:
        """Texts from these files or directories, as the model may see them."""
        call = current_file_call.get()
        if self._mask_secrets and current_task() and call and call.job:
            return await self._shell().mask_quotes(call.job, paths, texts)
        return texts

    def write(self, file_path: str, content: str) -> WriteResult:
        return block_on(self.awrite(file_path, content))

    @file_tool
    async def awrite(self, file_path: str, content: str) -> WriteResult:
        if refusal := self._refusal_to_write(file_path, content):
            return WriteResult(error=refusal)
        return await super().awrite(file_path, content)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return block_on(self.aedit(file_path, old_string, new_string, replace_all))

    @file_tool
    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        if refusal := self._refusal_to_write(file_path, old_string + new_string):
            return EditResult(error=refusal)
        result = await super().aedit(file_path, old_string, new_string, replace_all)
        # A large edit uploads its texts, and its command deletes them. A resumed one runs none.
        if (call := current_file_call.get()) and call.uploads:
            await self.client.run(["rm", "-f", "--", *call.uploads], cwd="/")
        return result

    def _refusal_to_write(self, path: str, text: str) -> str | None:
        if self._mask_secrets and _TRANSCRIPT_FOLDERS.isdisjoint(PurePosixPath(path).parts):
            try:
                refuse_masks(text)
            except Invalid as refusal:
                return f"Error: {refusal}"
        return None

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return block_on(self.aupload_files(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        if call := current_file_call.get():
            call.uploads += [path for path, _ in files]
        return [
            FileUploadResponse(path, (await _transfer(self.client.write_file, path, content))[1])
            for path, content in files
        ]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return block_on(self.adownload_files(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [
            FileDownloadResponse(path, *await _transfer(self.client.read_file, path))
            for path in paths
        ]


async def _transfer(
    call: Callable[..., Coroutine[Any, Any, T]], path: str, *content: bytes
) -> tuple[T | None, str | None]:
    """The call's result, or deepagents' name for its error."""
    if not path.startswith("/") or "\0" in path:
        return None, "invalid_path"
    try:
        return await call(path, *content), None
    except OSError as error:
        return None, _FILE_ERRORS.get(error.errno, str(error))
