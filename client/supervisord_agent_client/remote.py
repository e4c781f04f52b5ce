"""The ssh functions that the command line needs, besides `Client(host=...)`."""

from ._ssh.far_end import serve as serve_login
from ._ssh.link import run_sva

__all__ = ["run_sva", "serve_login"]
