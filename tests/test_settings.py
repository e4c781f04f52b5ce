import pytest

from supervisord_agent.settings import Settings, load_settings
from supervisord_agent_client import Invalid


@pytest.fixture
def config(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    monkeypatch.setenv("SVA_CONFIG", str(path))
    return path


def test_the_default_file_is_optional(tmp_path, monkeypatch):
    monkeypatch.delenv("SVA_CONFIG", raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert load_settings() == Settings(max_running=256, max_queued=10_000, max_output=256 << 20)
    (tmp_path / "supervisord-agent").mkdir()
    (tmp_path / "supervisord-agent/config.toml").write_text("max_queued = 0")
    assert load_settings().max_queued == 0


def test_a_named_file_must_exist(config):
    with pytest.raises(Invalid, match="SVA_CONFIG"):
        load_settings()


def test_a_file_saved_on_windows_with_quoted_numbers_works(config):
    config.write_bytes(b'\xef\xbb\xbfmax_running = "4"\r\nmax_output = "1 gib" # plenty\r\n')
    assert load_settings() == Settings(max_running=4, max_output=1 << 30)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"max-running = 4", "'max-running'. Did you mean max_running"),
        (b"[daemon]\nmax_running = 4", "unknown setting 'daemon'"),
        (b"max_running = 0", "max_running must be"),
        (b"max_running = 2.5", "max_running must be"),
        (b"retention = 7", "needs a unit"),
        (b'retention = "6M"', "months or minutes"),
        (b'guard = "maybe"', "true or false"),
        (b"queues = 2", "must be a table"),
        (b"[queues]\nheavy = 2", "'heavy' has no slots"),
        (b"[queues.heavy]\nslots = 2\nmax_running = 4", "Move it above"),
        (b"max_queued = true", "max_queued must be"),
        (b"max_output = 256", "A bare number is bytes"),
        (b'max_output = "big"', "max_output must be a size"),
        (b"max_output = 256MiB", "line 1.*quotes"),
        ("max_running = 4".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_names_itself_and_its_file(config, content, cause):
    config.write_bytes(content)
    with pytest.raises(Invalid, match=cause) as refusal:
        load_settings()
    assert str(config) in str(refusal.value)
