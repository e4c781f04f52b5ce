import pytest

from supervisord_agent.daemon.output.suspects import is_marked, shape_of


@pytest.mark.parametrize(
    "line",
    [
        '3:04:05 PM [vite] Internal server error: Failed to resolve import "./a"',
        "3:04:05 PM [vite] (client) Pre-transform error: Unexpected token",
        "Traceback (most recent call last):",
        "[2026-01-02 03:04:05,678] ERROR in app: Exception on / [GET]",
        "Internal Server Error: /cart/",
        "django.db.utils.OperationalError: no such table: cart",
        "src/a.ts(3,7): error TS2322: Type 'string' is not assignable to type 'number'.",
        "src/a.ts:3:7 - error TS2322: Type 'string' is not assignable to type 'number'.",
        "** (RuntimeError) no cart",
        "worker exited with code 3",
    ],
)
def test_a_plain_error_is_marked(line):
    assert is_marked(line)


@pytest.mark.parametrize(
    "line",
    [
        "Found 0 errors. Watching for file changes.",
        "Tests run: 9, Failures: 0, Errors: 0",
        "cc -Werror -DLEVEL=ERROR -c src/error.c",
        "warning: retrying after error: timed out",
        "could not reach the cache",
        "src/a.c:3:7: Warnung: Variable wird nicht verwendet",
        "worker exited with code 0",
    ],
)
def test_a_harmless_or_doubtful_line_is_not_marked(line):
    assert not is_marked(line)


def test_numbers_times_and_quoted_names_do_not_change_a_shape():
    shape = shape_of("11:59:58 AM error: no 'cart' in row 7")
    assert shape == shape_of("1:00:02 PM error: no 'order' in row 1024")
    assert shape != shape_of("11:59:58 AM error: two 'cart' in row 7")
