"""`job_send`, and what else the tools know about terminals."""

from .typist import Typist

__all__ = ["Typist"]
