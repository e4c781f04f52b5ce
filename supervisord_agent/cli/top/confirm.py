"""The dialog that asks before a job is cancelled or restarted."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from supervisord_agent_client import Job
from supervisord_agent_client.text import one_line


class Confirm(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("y", "dismiss(True)"),
        ("n,q,escape", "dismiss(False)"),
    ]

    def __init__(self, verb: str, job: Job) -> None:
        super().__init__()
        self._question = Content.assemble(
            (one_line(f"{verb} job {job.id} of {job.owner}?"), "bold"),
            f"\n\n{one_line(job.command[:300])}\n\n",
            ("y", "bold $accent"),
            " yes   ",
            ("n", "bold $accent"),
            " no",
        )

    def compose(self) -> ComposeResult:
        yield Static(self._question)
