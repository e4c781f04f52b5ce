"""What programs are written against, one fact a line, pinned in `surface.txt`.

To pin what has been added since, run

    python -m tests.compatibility.surface

That never removes a line, so a break has to be made by hand, where a diff shows it.
"""

import ast
import dataclasses
import inspect
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
import msgspec
from msgspec import inspect as types

import supervisord_agent_client as package
from supervisord_agent.cli.program import sva
from supervisord_agent.settings import Settings
from supervisord_agent_client import tools
from supervisord_agent_client.protocol import records, wire

PINNED = Path(__file__).with_name("surface.txt")

_PUBLIC_MODULES = (
    *("adapter", "fleet", "tools", "tools.guard"),
    *("errors", "home", "records", "remote", "systemd", "text", "units", "wire"),
)
_NEEDS = " needs at most:"
_LIMITS = ("ge", "gt", "le", "lt", "min_length", "max_length")
_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def current():
    return {*_python(), *_command("sva", sva), *_wire(), *_tools(), *_settings()}


def pinned():
    return set(PINNED.read_text().splitlines())


def broken(old, new):
    """The old facts that no longer hold. Requiring fewer arguments or fields is not a break."""
    needs = dict(fact.split(_NEEDS) for fact in new if _NEEDS in fact)

    def needs_less(fact):
        subject, _, names = fact.partition(_NEEDS)
        return subject in needs and set(needs[subject].split()) <= set(names.split())

    return sorted(fact for fact in old - new if not needs_less(fact))


def _needs(subject, names):
    return " ".join([f"{subject}{_NEEDS}", *sorted(names)])


def _python():
    for name in package.__all__:
        yield from _thing(f"python {name}", getattr(package, name))
    for path in _PUBLIC_MODULES:
        module = import_module(f"{package.__name__}.{path}")
        for name in getattr(module, "__all__", None) or _defined_in(module):
            if name not in package.__all__:
                yield from _thing(f"python {path}.{name}", getattr(module, name))


def _defined_in(module):
    """The public names that a module's own statements bind. What it imports is not its own."""
    for node in ast.parse(inspect.getsource(module)).body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        names = [getattr(each, "id", getattr(each, "name", "_")) for each in targets]
        yield from (name for name in names if name[0] != "_")


def _thing(subject, thing):
    yield subject
    if inspect.isfunction(thing):
        yield from _signature(subject, thing, first=1)
    elif get_origin(thing) is Literal:
        yield from (f"{subject} may be {value!r}" for value in get_args(thing))
    elif inspect.isclass(thing) and thing.__module__.startswith(package.__name__):
        yield from _class(subject, thing)


def _class(subject, thing):
    yield from (f"{subject} is a {b.__name__}" for b in thing.__mro__[1:-1] if _is_public(b))
    if issubclass(thing, package.SvaError):
        yield f"{subject}.code = {thing.code!r}"
    for position, field in enumerate(getattr(thing, "_fields", ())):
        yield f"{subject}.{field} is item {position}"
    ours = [base for base in thing.__mro__ if base.__module__.startswith(package.__name__)]
    for member in {n for base in ours for n in (*vars(base), *inspect.get_annotations(base))}:
        value = inspect.getattr_static(thing, member, None)
        if inspect.isfunction(value) and (member[0] != "_" or member == "__init__"):
            yield from _signature(f"{subject}.{member}", value, first=0)
        elif member[0] != "_" or member in _PROTOCOLS:
            yield f"{subject}.{member}"


def _is_public(base):
    return base.__module__ == "builtins" or base.__name__ in package.__all__


def _signature(subject, function, first):
    """`first` is the position of the first parameter: 0 for a method, whose `self` is skipped."""
    if inspect.iscoroutinefunction(function):
        yield f"{subject} is awaited"
    required = []
    for position, each in enumerate(inspect.signature(function).parameters.values(), first):
        if position == 0:
            continue
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            yield f"{subject} takes {each.kind.description} arguments"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{subject}({each.name}) is argument {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            default = "" if each.default is each.empty else f"={each.default!r}"
            yield f"{subject}({each.name}{default})"
        if each.default is each.empty:
            required.append(each.name)
    yield _needs(subject, required)


def _command(path, command):
    context, subject = click.Context(command), f"cli {path}"
    options = [each for each in command.params if isinstance(each, click.Option)]
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    named = [(flag, each) for each in options for flag in (*each.opts, *each.secondary_opts)]
    named += [(f"<{position}>", each) for position, each in enumerate(arguments, start=1)]
    for name, parameter in named:
        about = parameter.to_info_dict()
        yield f"{subject} {name} {'is a flag' if about.get('is_flag') else 'takes a value'}"
        if parameter.multiple or parameter.nargs == -1:
            yield f"{subject} {name} repeats"
        if about["default"] and not callable(about["default"]):
            yield f"{subject} {name} = {about['default']!r}"
        yield from (f"{subject} {name} may be {c!r}" for c in about["type"].get("choices", ()))
    yield _needs(subject, [name for name, parameter in named if parameter.required])
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _command(f"{path} {name}", command.get_command(context, name))


def _wire():
    yield f"wire VERSION = {wire.VERSION}"
    yield f"wire HEARTBEAT_TOPIC = {wire.HEARTBEAT_TOPIC!r}"
    for thing in (*vars(wire).values(), *vars(records).values()):
        if isinstance(thing, type) and msgspec.Struct in thing.__mro__[1:] and thing is not wire.Op:
            yield from _message(types.type_info(thing))


def _message(struct):
    subject = f"wire {struct.cls.__name__}"
    if struct.tag:
        yield f"{subject}.{struct.tag_field} = {struct.tag!r}"
    if not struct.forbid_unknown_fields:
        yield f"{subject} ignores unknown fields"
    for field in struct.fields:
        name = f"{subject}.{field.encode_name}"
        yield from _shape(name, field.type)
        if field.default is not msgspec.NODEFAULT:
            yield f"{name} = {msgspec.json.encode(field.default).decode()}"
    yield _needs(subject, [field.encode_name for field in struct.fields if field.required])


def _shape(subject, kind):
    match kind:
        case types.Metadata():
            yield from _shape(subject, kind.type)
        case types.UnionType():
            for member in kind.types:
                yield from _shape(subject, member)
        case types.LiteralType():
            yield from (f"{subject} may be {value!r}" for value in kind.values)
        case types.StructType():
            yield f"{subject} may be {kind.cls.__name__}"
        case _:
            name = type(kind).__name__.removesuffix("Type").lower()
            yield f"{subject} may be {name}"
            for limit in _LIMITS:
                if (value := getattr(kind, limit, None)) is not None:
                    yield f"{subject} as {name} has {limit} {value}"
            for part in ("item", "key", "value"):
                if inner := getattr(kind, f"{part}_type", None):
                    yield from _shape(f"{subject}[{part}]", inner)


def _tools():
    for tool in tools.TOOLS:
        yield f"tool {tool.name} {'only reads' if tool.read_only else 'may write'}"
        yield from _schema(f"tool {tool.name}", tool.schema)


def _schema(subject, schema):
    """Descriptions are text for a reader, so they are not pinned."""
    for keyword in schema.keys() - {"description", "properties", "required", "items"}:
        yield f"{subject} has {keyword} {schema[keyword]!r}"
    if "items" in schema:
        yield from _schema(f"{subject}[item]", schema["items"])
    if schema["type"] == "object":
        yield _needs(subject, schema.get("required", ()))
        for name, inner in schema["properties"].items():
            yield from _schema(f"{subject}.{name}", inner)


def _settings():
    for field in dataclasses.fields(Settings):
        yield f"setting {field.name} = {getattr(Settings(), field.name)!r}"


if __name__ == "__main__":
    added = current() - pinned()
    PINNED.write_text("".join(f"{fact}\n" for fact in sorted(pinned() | added)))
    print(f"Pinned {len(added)} new facts.")
