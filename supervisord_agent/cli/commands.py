"""The table of commands. Each is imported when it is used, so none pays for another's imports."""

from importlib import import_module

import click

# Under each heading of `sva --help`: a command's name, and its `module.attribute` in this package.
_SECTIONS = {
    "Run jobs": {
        "run": "running.run",
        "start": "starting.start",
        "wait": "waiting.wait",
        "pickup": "waiting.pickup",
        "ready": "waiting.ready",
        "schedule": "schedules.schedule",
    },
    "Look at jobs": {
        "list": "listing.list_jobs",
        "top": "top.top",
        "show": "jobs.show",
        "logs": "logs.logs",
        "download": "files.download",
        "events": "results.events",
        "inbox": "results.inbox",
        "ack": "results.ack",
    },
    "Steer jobs": {
        "cancel": "jobs.cancel",
        "restart": "starting.restart",
        "signal": "jobs.signal",
        "send": "talking.send",
        "attach": "talking.attach",
        "queue": "queues.queue",
    },
    "Serve agents": {
        "mcp": "agents.mcp",
        "hook": "agents.hook",
        "setup": "agents.setup",
    },
    "Look after the box": {
        "idle": "idle.idle",
        "clean": "files.clean",
        "status": "box.status",
        "daemon": "box.daemon",
        "shutdown": "box.shutdown",
        "service": "service.service",
        "doctor": "doctor.doctor",
        "completion": "completion.completion",
        "remote": "remote.remote",
    },
}
_PLACES = {name: place for section in _SECTIONS.values() for name, place in section.items()}


def _load(name: str) -> click.Command:
    module, attribute = _PLACES[name].split(".")
    command: click.Command = getattr(import_module(f".{module}", __package__), attribute)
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


class Listing(click.Group):
    """A group that runs its `list` command when none is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        if bare and not ctx.resilient_parsing:
            args = ["list", *args]
        return super().parse_args(ctx, args)
