"""Projects for the tools whose logs may be studied when the rule for errors is changed."""

import json
import sys

from .project import Build, complaint, faulty_name, units


def _makefile(compiler, suffix, names):
    flags = "-Wall -Wextra -Werror=format-security -Wno-error=unused -fmax-errors=50 -O0"
    return (
        f"all: app {' '.join(f'{name}.so' for name in names)}\n"
        "app:\n\t@echo checking for error.h... yes\n\t@echo checking for strerror_r... yes\n"
        f"%.so: %.{suffix}\n\t{compiler} {flags} -shared -fPIC -Wl,-z,defs -o $@ $<\n"
    )


def gcc(place, kind):
    fault, cause = (
        ("return missing_total;", "missing_total. undeclared"),
        ("extern int load_table(void); return load_table();", "undefined reference to .load_table"),
    )[kind]
    files = {}
    for _, name, is_faulty in units(36, place):
        lines = [f"int check_{n}(int error) {{ int error_count; return 0; }}" for n in range(6)]
        lines.append(f"int run(void) {{ {fault if is_faulty else 'return 0;'} }}")
        files[f"{name}.c"] = "\n".join(lines) + "\n"
    files["Makefile"] = _makefile("gcc", "c", [name[:-2] for name in files])
    return Build(files, "make -k", (faulty_name(36, place) + r"\.c", cause))


def gxx(place, kind):
    fault, cause = (
        (
            "#include <algorithm>\n#include <vector>\nstruct Order {};\n"
            "void run(std::vector<Order> all) { std::sort(all.begin(), all.end()); }",
            "no match for .operator<",
        ),
        ('#include "ledger.hpp"', r"ledger\.hpp: No such file"),
    )[kind]
    files = {}
    for _, name, is_faulty in units(24, place):
        lines = [f"int check_{n}(int error) {{ int error_count; return 0; }}" for n in range(9)]
        files[f"{name}.cpp"] = "\n".join([*lines, fault * is_faulty]) + "\n"
    files["Makefile"] = _makefile("g++", "cpp", [name[:-4] for name in files])
    return Build(files, "make -k", (faulty_name(24, place) + r"\.cpp", cause))


def pytest(place, kind):
    fault, cause = (
        ("assert sum([20, 21]) == 42", "assert 41 == 42"),
        ("{}['invoice_id']", "KeyError: 'invoice_id'"),
    )[kind]
    lines = ["import logging, warnings"]
    for number, name, is_faulty in units(400, place):
        lines += [
            f"def test_{name}():",
            f"    logging.getLogger('app').error({complaint(number)!r})",
            f"    warnings.warn('on_error_{number} is deprecated', DeprecationWarning)",
            f"    {fault if is_faulty else 'pass'}",
        ]
    command = f"{sys.executable} -m pytest -v -o log_cli=true -p no:cacheprovider"
    files = {"test_app.py": "\n".join(lines) + "\n", "pytest.ini": ""}
    return Build(
        files, f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {command}", (faulty_name(400, place), cause)
    )


def tsc(place, kind):
    fault, cause = (
        ("export const total: number = 'none';", "'string' is not assignable to type 'number'"),
        ("export { total } from './ledger';", "Cannot find module './ledger'"),
    )[kind]
    options = {"composite": True, "lib": ["es5"], "types": [], "skipLibCheck": True}
    files, references = {}, []
    for _, package, is_faulty in units(20, place):
        references.append({"path": package})
        files[f"{package}/tsconfig.json"] = json.dumps({"compilerOptions": options})
        files[f"{package}/index.ts"] = fault if is_faulty else "export {};"
        for _, name, _ in units(20, 0):
            files[f"{package}/{name}.ts"] = "export const error = 0;"
    files["tsconfig.json"] = json.dumps({"files": [], "references": references})
    command = "tsc --build --verbose --listEmittedFiles"
    return Build(files, command, (faulty_name(20, place) + r"/index\.ts\(1,", cause))


def prove(place, kind):
    fault, cause = (
        ("is(20 + 21, 42, 'total');", "got: '41'"),
        ("Ledger->load;", 'locate object method "load"'),
    )[kind]
    files = {}
    for _, name, is_faulty in units(20, place):
        checks = [f"ok(1, 'reports the error: {complaint(number)}');" for number in range(50)]
        checks.insert(25, fault * is_faulty)
        files[f"t/{name}.t"] = "\n".join(["use Test::More;", *checks, "done_testing;"])
    return Build(files, "prove -v --merge t", (faulty_name(20, place) + r"\.t line 27", cause))


TOOLS = {"make, gcc": gcc, "make, g++": gxx, "pytest": pytest, "tsc": tsc, "prove": prove}
