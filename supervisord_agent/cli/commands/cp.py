"""`sva cp`: copying a file into a box, or out of it."""

import os
import sys
from contextlib import closing, suppress
from pathlib import Path

import click

from supervisord_agent_client import Client, Invalid, NotFound, StorageError
from supervisord_agent_client.whole_file import Draft

from ..display.printing import given, print_bytes, print_result
from ..options import WithClient, owner_option


@click.command(cls=WithClient, without=[owner_option])
@click.argument("source")
@click.argument("target")
def cp(client: Client, source: str, target: str) -> None:
    """Copy a file into the box or out of it, whole or not at all.

    Write the box's side as :PATH. The other side is a path on this machine, or - for stdin or
    stdout. A TARGET that is a folder, or ends in /, gets a file with the name of SOURCE.

    \b
      sva cp --via 'docker exec -i box' data.csv :input/
      sva cp --host box :build/report.pdf .
    """
    if source.startswith(":") == target.startswith(":"):
        raise click.UsageError("Begin one of the paths with a colon, to say that it is the box's.")
    if given.json and target == "-":
        raise click.UsageError("The file would go where the JSON does. Leave out --json.")
    try:
        if target.startswith(":"):
            written = _put(client, source, target[1:] or ".")
        else:
            written = _fetch(client, source[1:], target)
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"Cannot copy {source} to {target}: {error.strerror}.") from None
    print_result({"path": os.fsencode(written).decode(errors="backslashreplace")})


def _put(client: Client, source: str, target: str) -> str:
    if source == "-":
        client.write_file(target, sys.stdin.buffer)
        return target
    with open(source, "rb") as file:
        if _is_folder(client, target):
            target = os.path.join(target, os.path.basename(source))
        client.write_file(target, file, mode=os.fstat(file.fileno()).st_mode & 0o777)
    return target


def _is_folder(client: Client, path: str) -> bool:
    try:
        client._file_mode(path)
    except OSError as error:
        return isinstance(error, IsADirectoryError) or path.endswith("/")
    return False


def _fetch(client: Client, source: str, target: str) -> str:
    if not target:
        raise Invalid("TARGET is empty. Give a path, or - for stdout.")
    if target == "-":
        for piece in client.stream_file(source):
            print_bytes(piece)
        return target
    mode = client._file_mode(source)
    if target.endswith("/") or os.path.isdir(target):
        target = os.path.join(target, os.path.basename(source))
    is_new = not os.path.exists(target)
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    umask = os.umask(0o077)  # The source may be private.
    with closing(Draft(Path(target))) as draft:
        for piece in client.stream_file(source):
            draft.write(piece)
        draft.commit()
    if is_new:
        with suppress(PermissionError):  # On some mounts, such as FAT, the mount decides.
            os.chmod(target, mode & ~umask)
    return target
