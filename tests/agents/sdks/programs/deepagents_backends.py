"""The backends that the deepagents trials compare."""

import subprocess
from pathlib import Path

from deepagents.backends import LocalShellBackend
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from supervisord_agent_client.integrations.deepagents import SvaBackend

ERRORS = {
    FileNotFoundError: "file_not_found",
    IsADirectoryError: "is_directory",
    PermissionError: "permission_denied",
}


class Provider(BaseSandbox):
    """A plain `subprocess` backend. As in a provider's box, a command outlives its caller."""

    id = "provider"

    def execute(self, command, *, timeout=None):
        ran = subprocess.run(
            ["bash", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
            start_new_session=True,
        )
        return ExecuteResponse(ran.stdout.decode(errors="replace"), ran.returncode)

    def upload_files(self, files):
        return [self.upload(path, content) for path, content in files]

    def download_files(self, paths):
        return [self.download(path) for path in paths]

    def upload(self, path, content):
        if not path.startswith("/"):
            return FileUploadResponse(path, "invalid_path")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)
        return FileUploadResponse(path)

    def download(self, path):
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, Path(path).read_bytes())
        except tuple(ERRORS) as error:
            return FileDownloadResponse(path, error=ERRORS[type(error)])


BACKENDS = {
    "local": lambda owner: LocalShellBackend(inherit_env=True),
    "sva": SvaBackend,
    "provider": lambda owner: Provider(),
    "sva-via-provider": lambda owner: SvaBackend(owner, via=Provider()),
}
