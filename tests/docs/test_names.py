"""Every name that the docs show exists, and takes what they say it takes."""

import ast
import inspect
import re
import tomllib
from contextlib import suppress
from dataclasses import fields

import click
import msgspec
import pytest
from agents import Agent, ShellTool, SQLiteSession

import supervisord_agent_client as client
from supervisord_agent.cli.program import sva
from supervisord_agent.settings import Settings, load_settings
from supervisord_agent_client import adapter, fleet, tools
from supervisord_agent_client.integrations.deepagents import SvaBackend
from supervisord_agent_client.integrations.openai_agents import SvaExecutor
from supervisord_agent_client.protocol import wire
from tests.docs.pages import EVERYTHING, PAGES, ROOT, blocks, rows, spans

PUBLIC = {
    name: getattr(package, name)
    for package in (client, tools, adapter, fleet)
    for name in package.__all__
}
# What the docs call an instance of each class.
INSTANCES = {
    "sva": [client.Client, client.AsyncClient],
    "fleet": [fleet.Fleet, fleet.AsyncFleet],
    "adapter": [adapter.Adapter],
    "tools": [tools.AgentTools],
}
FLAGS_OF_OTHER_PROGRAMS = {"--data-binary", "--init", "--token", "--whole-cluster"}
FLAGS_OF_OTHER_PROGRAMS |= {"--open-calls", "--shell"}  # Of example_loop.py.


def none_stale(checked):
    """`checked` has a pair for each thing that the docs show: its text, and whether it is true."""
    checked = list(checked)
    assert checked
    stale = sorted({shown for shown, is_true in checked if not is_true})
    assert not stale, "\n".join(["The code does not agree with these:", *stale])


def flags_of(command):
    parameters = command.get_params(click.Context(command, help_option_names=["-h", "--help"]))
    return {flag for each in parameters for flag in (*each.opts, *each.secondary_opts)}


def with_subcommands(command):
    yield command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from with_subcommands(command.get_command(None, name))


def is_understood(line):
    """`line` is what follows `sva`, in an example or in a synopsis with [brackets]."""
    command, words = sva, re.sub(r"'[^']*'?|\"[^\"]*\"?|[\[\]]", " ", line).split()
    while isinstance(command, click.Group) and words and words[0][0].islower():
        found = [command.get_command(None, name) for name in words.pop(0).split("\\|")]
        if None in found:
            return False
        command = found[0]
    if isinstance(command, click.Group) and command is not sva and words:
        command = command.get_command(None, "list") or command  # As in `sva fleet --nats URL`.
    own = words[: words.index("--")] if "--" in words else words
    return {word.partition("=")[0] for word in own if re.match("--?[a-z]", word)} <= flags_of(
        command
    )


def test_the_commands_exist_and_have_the_flags_that_they_are_shown_with():
    scripts = "\n".join(blocks(EVERYTHING, "sh")).splitlines()
    typed = re.findall(r"^\$ (.*)", "\n".join(blocks(EVERYTHING, "console")), re.MULTILINE)
    none_stale(
        (f"sva {line}", is_understood(line))
        for text in [*spans(EVERYTHING), *scripts, *typed]
        if not re.search(r"\bsva (is|on) ", text)  # These quote a message.
        for line in re.findall(r"(?<![^ (])sva (?=((?:\\\||[^|&;#()<])+))", text.partition(" #")[0])
    )


def test_every_command_is_in_the_docs():
    shown = {span.split()[1] for span in spans(PAGES["cli.md"]) if span.startswith("sva ")}
    visible = {name for name in sva.list_commands(None) if not sva.get_command(None, name).hidden}
    assert visible <= shown


def test_a_flag_that_is_named_alone_belongs_to_some_command():
    known = FLAGS_OF_OTHER_PROGRAMS.union(*map(flags_of, with_subcommands(sva)))
    flags = [re.match(r"--[a-z-]+", span) for span in spans(EVERYTHING)]
    none_stale((flag[0], flag[0] in known) for flag in flags if flag)


def parameters_of(function):
    found = dict(inspect.signature(function).parameters)
    found.pop("self", None)
    return found


def has_signature(function, shown):
    """`shown` is as in `(id, port=, wait=60, *, status=)`: `=` alone leaves a default unsaid."""
    source = re.sub(r"=(?=[,)])", "=...", shown)
    said, real = parameters_of(eval(f"lambda {source[1:-1]}: None")), parameters_of(function)
    takes_options = any(each.kind == each.VAR_KEYWORD for each in real.values())
    for position, (name, each) in enumerate(said.items()):
        if name not in real and each.kind != each.VAR_KEYWORD:
            if not (takes_options and name in client.Options.__annotations__):
                return False
        elif each.default is not ... and each.kind != each.VAR_KEYWORD:
            is_positional = each.kind == each.POSITIONAL_OR_KEYWORD
            if each.default != real[name].default:
                return False
            if is_positional and list(real).index(name) != position:
                return False
    return True


@pytest.mark.parametrize(
    ("page", "heading", "instance"),
    [
        ("python.md", ("call", "returns"), "sva"),
        ("fleet.md", ("method", "returns"), "fleet"),
        ("adapter.md", ("member", "what it does"), "adapter"),
        ("adapter.md", ("name", "what it is"), "tools"),
    ],
)
def test_the_calls_in_the_tables_have_those_parameters_and_defaults(page, heading, instance):
    def checks():
        for row in rows(PAGES[page], *heading):
            for span in spans(row[0]):
                name, shown = re.fullmatch(r"(?:await )?(?:tools\.)?(\w+)(\(.*\))?", span).groups()
                for owner in INSTANCES[instance]:
                    if shown:
                        function = PUBLIC.get(name) or getattr(owner, name, None)
                        yield span, function is not None and has_signature(function, shown)
                    else:
                        yield span, name in PUBLIC or name in attributes_of(owner)

    none_stale(checks())


def attributes_of(owner):
    """With those that only its instances have."""
    names = set(dir(owner))
    for each in owner.__mro__:
        names |= inspect.get_annotations(each).keys()
        with suppress(TypeError, OSError):  # Built-in and generated ones have no source.
            names |= set(re.findall(r"self\.(\w+)(?::.*)? = ", inspect.getsource(each.__init__)))
    return names


def test_the_calls_in_the_examples_fit_their_signatures():
    others = Agent, ShellTool, SQLiteSession, SvaBackend, SvaExecutor
    known = PUBLIC | {each.__name__: each for each in others}

    def checks():
        for example in blocks(EVERYTHING, "python"):
            for node in ast.walk(ast.parse(example)):
                match node:
                    case ast.Call(ast.Attribute(ast.Name(name), method)) if name in INSTANCES:
                        function = getattr(INSTANCES[name][0], method, None)
                        yield ast.unparse(node), function and fits(function, node, "self")
                    case ast.Call(ast.Name(name)) if name[0].isupper() and name != "RuntimeError":
                        yield ast.unparse(node), name in known and fits(known[name], node)

    def fits(function, call, *first):
        with suppress(TypeError):
            keywords = {each.arg: each.value for each in call.keywords}
            return inspect.signature(function).bind(*first, *call.args, **keywords)
        return False

    none_stale(checks())


def test_the_tables_of_arguments_name_real_ones():
    def names(page, *heading):
        cells = [row[0] for row in rows(PAGES[page], *heading)]
        return {re.match(r"\w*", span)[0] for cell in cells for span in spans(cell)} - {""}

    assert names("python.md", "option", "meaning") == client.Options.__annotations__.keys()
    for each in INSTANCES["sva"]:
        assert names("python.md", "argument", "default") == parameters_of(each).keys()
    assert names("adapter.md", "option", "default") <= parameters_of(tools.AgentTools).keys()


def test_the_fields_exist():
    classes = [each for each in PUBLIC.values() if inspect.isclass(each)]
    known = set().union(*map(attributes_of, [*classes, wire.Sandbox]))
    named = [span for page in ("python.md", "adapter.md") for span in spans(PAGES[page])]
    none_stale((span, span[1:] in known) for span in named if re.fullmatch(r"\.\w+", span))

    job = rows(PAGES["concepts.md"], "field", "meaning") + rows(
        PAGES["python.md"], "field of `Job`"
    )
    known = attributes_of(client.Job)
    none_stale((name, name in known) for row in job for name in spans(row[0]))


def test_each_error_has_its_code():
    table = rows(PAGES["python.md"], "class", "code")
    shown = {spans(name)[0]: spans(code)[0] for name, code, _ in table}
    errors = [
        each for each in PUBLIC.values() if inspect.isclass(each) and issubclass(each, Exception)
    ]
    assert shown == {each.__name__: each.code for each in errors}


def test_the_settings_load_and_the_defaults_are_as_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("SVA_CONFIG", str(file := tmp_path / "config.toml"))
    (defaults,) = blocks(PAGES["running.md"], "toml")
    file.write_text(defaults)
    assert load_settings() == Settings()

    file.write_text(defaults + "".join(blocks(PAGES["queues.md"], "toml")))
    assert load_settings().queues
    assert tomllib.loads(file.read_text()).keys() == {each.name for each in fields(Settings)}


def test_the_source_knows_each_of_our_variables():
    files = [*ROOT.glob("supervisord_agent/**/*.py"), *ROOT.glob("client/**/*.py")]
    known = {name for file in files for name in re.findall(r"SVA_\w+", file.read_text())}
    none_stale((name, name in known) for name in re.findall(r"\bSVA_[A-Z_]+", EVERYTHING))


def test_the_tools_have_exactly_the_arguments_in_their_table():
    shown = {}
    for name, arguments, _ in rows(PAGES["tools.md"], "tool", "arguments"):
        required = arguments.partition("optional")[0]
        shown[spans(name)[0]] = set(spans(required)), set(spans(arguments))
    assert shown == {
        tool.name: (set(tool.schema.get("required", ())), set(tool.schema["properties"]))
        for tool in tools.TOOLS
    }


def test_the_requests_have_the_fields_in_their_table():
    def requests(base):
        for each in base.__subclasses__():
            yield each
            yield from requests(each)

    real = {each.__struct_config__.tag: each for each in requests(wire.Op)}

    def checks():
        for names, shown, *_ in rows(PAGES["protocol.md"], "`op`", "fields"):
            for name in spans(names):
                yield name, name in real
                if name in real and not shown.strip().startswith("those of"):
                    known = {
                        each.encode_name + ("" if each.required else "?")
                        for each in msgspec.structs.fields(real[name])
                    }
                    yield from ((f"{name}: {field}", field in known) for field in spans(shown))

    none_stale(checks())
