from pathlib import Path

import click

from supervisord_agent_client import Client, Invalid, NotFound
from supervisord_agent_client.text import one_line

from ..completion import id_argument, paths
from ..display.printing import print_result
from ..options import with_client_and_json


@click.command()
@id_argument
@click.argument("path", required=False)
@click.option(
    "-o",
    "--to",
    metavar="DIR",
    shell_complete=paths,
    default=".",
    help="The folder to copy into or, for one PATH, the file to write. [default: here]",
)
@with_client_and_json
def download(client: Client, id: str, path: str | None, to: str, as_json: bool) -> None:
    """Copy a finished job's result files.

    PATH is one file, as `sva show` lists it. Without it, all are copied, each in its own folders.
    """
    if path is not None:
        copies = [client.download(id, path, to)]
    else:
        job = client.get(id)
        if not job.artifacts:
            advice = "Name them with --artifacts." if job.done else "Wait for it to end."
            raise NotFound(f"Job {job.id} lists no result files. {advice}", job.id)
        sources = {_path_inside(Path(to), each["path"]): each["path"] for each in job.artifacts}
        if len(sources) < len(job.artifacts):
            raise Invalid("Two of the files would land on one path. Download each by its PATH.")
        copies = [client.download(job.id, source, target) for target, source in sources.items()]
    names = [str(copy) for copy in copies]
    print_result(names, as_json, "\n".join(map(one_line, names)))


def _path_inside(folder: Path, listed: str) -> Path:
    """A result file may come from anywhere, but its copy must not leave the folder."""
    parts = [part for part in listed.split("/") if part != ".."]
    return folder.expanduser().absolute().joinpath(*parts)
