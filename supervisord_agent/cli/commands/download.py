import click

from supervisord_agent_client import Client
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
    copies = client.download_all(id, to) if path is None else [client.download(id, path, to)]
    names = [str(copy) for copy in copies]
    print_result(names, as_json, "\n".join(map(one_line, names)))
