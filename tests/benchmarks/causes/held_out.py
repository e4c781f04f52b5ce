"""Projects for the tools that only measure the rule for errors. Do not tune it on their logs."""

import sys

from .project import Build, complaint, faulty_name, units


def vitest(place, kind):
    fault, cause = (
        ("expect(20 + 21).toBe(42)", "expected 41 to be 42"),
        ("({}).invoice.total", r"Cannot read properties of undefined \(reading 'total'\)"),
    )[kind]
    lines = [
        f"test('{name} reports an error', () => {{ "
        f"console.error('Error: {complaint(number)}'); {fault * is_faulty} }})"
        for number, name, is_faulty in units(400, place)
    ]
    files = {"app.test.js": "\n".join(lines), "package.json": "{}"}
    command = "NO_COLOR=1 vitest run --globals --reporter=verbose"
    return Build(files, command, (faulty_name(400, place), cause))


def javac(place, kind):
    fault, cause = (
        ("int run() { return missingTotal; }", "cannot find symbol"),
        ('int run() { return "none"; }', "String cannot be converted to int"),
    )[kind]
    files = {
        f"{name}.java": f"class {name} {{\n"
        "  java.util.List errors = new java.util.ArrayList();\n"
        '  void fail(Exception error) { errors.add("error: " + error); }\n'
        f"  {fault * is_faulty}\n}}\n"
        for _, name, is_faulty in units(150, place)
    }
    command = "javac -J-XX:TieredStopAtLevel=1 -Xlint:all -Xmaxwarns 9999 -verbose -d out *.java"
    return Build(files, command, (faulty_name(150, place) + r"\.java:4", cause))


def cargo(place, kind):
    fault, cause = (
        ("assert_eq!(20 + 21, 42);", "left: 41"),
        ('let _total: u32 = "none";', "expected `u32`, found `&str`"),
    )[kind]
    lines = [
        f"#[test] fn {name}() {{ let error = 0; {fault * is_faulty}\n"
        f'    eprintln!("ERROR {complaint(number)}"); }}'
        for number, name, is_faulty in units(250, place)
    ]
    files = {
        "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "\n".join(lines),
    }
    command = "cargo test --offline --lib -- --nocapture --test-threads=1"
    return Build(files, command, (rf"src/lib\.rs:{int(250 * place) * 2 + 1}:", cause))


def mypy(place, kind):
    fault, cause = (
        ("total: int = 'none'", "Incompatible types in assignment"),
        ("print(missing_total)", 'Name "missing_total" is not defined'),
    )[kind]
    lines = [
        fault if is_faulty else f"def {name}(error: ValueError) -> None: reveal_type(error)"
        for _, name, is_faulty in units(900, place)
    ]
    command = f"{sys.executable} -m mypy --cache-dir ../mypy-cache error_paths.py"
    where = rf"error_paths\.py:{int(900 * place) + 1}:"
    return Build({"error_paths.py": "\n".join(lines)}, command, (where, cause))


def unittest(place, kind):
    fault, cause = (
        ("self.assertEqual(20 + 21, 42)", "41 != 42"),
        ("open('ledger.csv')", "No such file or directory: 'ledger.csv'"),
    )[kind]
    lines = ["import logging, unittest", "class App(unittest.TestCase):"]
    for number, name, is_faulty in units(400, place):
        lines += [
            f"    def test_{name}(self):",
            f"        logging.error({complaint(number)!r})",
            f"        {fault if is_faulty else 'pass'}",
        ]
    command = f"{sys.executable} -m unittest -v"
    return Build({"test_app.py": "\n".join(lines)}, command, (faulty_name(400, place), cause))


def node(place, kind):
    fault, cause = (
        ("assert.strictEqual(20 + 21, 42)", "41 !== 42"),
        ("loadLedger()", "loadLedger is not defined"),
    )[kind]
    lines = ["const { test } = require('node:test'), assert = require('node:assert')"]
    lines += [
        f"test('{name} reports an error', () => {{ "
        f"console.log('Error: {complaint(number)}'); {fault * is_faulty} }})"
        for number, name, is_faulty in units(400, place)
    ]
    command = "node --test --test-reporter=tap app.test.js"
    return Build({"app.test.js": "\n".join(lines)}, command, (faulty_name(400, place), cause))


TOOLS = {
    "vitest": vitest,
    "javac": javac,
    "cargo": cargo,
    "mypy": mypy,
    "unittest": unittest,
    "node --test": node,
}
