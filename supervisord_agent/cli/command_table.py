"""The table of commands. Each is imported when it is used, so none pays for another's imports."""

from importlib import import_module

import click

# Under each heading of `sva --help`: a command's name, and its `module.attribute` under `commands`.
_SECTIONS = {
    "Run jobs": {
        "run": "run.run",
        "start": "start.start",
        "wait": "wait.wait",
        "pickup": "wait.pickup",
        "ready": "wait.ready",
        "schedule": "schedule.schedule",
    },
    "Look at jobs": {
        "list": "list.list_jobs",
        "top": "top.top",
        "show": "show.show",
        "logs": "logs.logs",
        "download": "download.download",
        "events": "events.events",
        "inbox": "events.inbox",
        "ack": "events.ack",
    },
    "Steer jobs": {
        "cancel": "cancel.cancel",
        "restart": "start.restart",
        "signal": "cancel.signal",
        "send": "send.send",
        "attach": "send.attach",
        "queue": "queue.queue",
    },
    "Serve agents": {
        "mcp": "admin.agents.mcp",
        "hook": "admin.agents.hook",
        "setup": "admin.agents.setup",
    },
    "Look after the box": {
        "idle": "admin.idle.idle",
        "clean": "admin.clean.clean",
        "status": "admin.daemon.status",
        "daemon": "admin.daemon.daemon",
        "shutdown": "admin.daemon.shutdown",
        "service": "admin.service.service",
        "doctor": "admin.doctor.doctor",
        "completion": "admin.completion.completion",
        "remote": "admin.remote.remote",
    },
}
_PLACES = {name: place for section in _SECTIONS.values() for name, place in section.items()}


def _load(name: str) -> click.Command:
    module, attribute = _PLACES[name].rsplit(".", 1)
    command: click.Command = getattr(import_module(f".commands.{module}", __package__), attribute)
    return command


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _PLACES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as typo:
            raise click.NoSuchCommand(typo.command_name, possibilities=_PLACES, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (f"{name:10}", command.get_short_help_str(formatter.width - 14))
                        for name in names
                        if not (command := _load(name)).hidden
                    ]
                )
