import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.service.settings import read_settings


def test_the_environment_overrides_the_file_key_by_key(tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text('[server]\nport = 9000\nhost = "::1"\n')
    monkeypatch.setenv("LIBRARIAN_SERVER_PORT", "9001")
    monkeypatch.setenv("LIBRARIAN_SERVER_ALLOW_HOSTS", "a.test, b.test")
    server = read_settings(tmp_path).server
    assert (server.host, server.port, server.allow_hosts) == ("::1", 9001, ("a.test", "b.test"))


def test_a_mistake_is_named_with_its_place(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBRARIAN_WEBHOOK_URL", "ftp://x")
    with pytest.raises(InputError, match=r"environment: webhook\.url: must be a URL"):
        read_settings(tmp_path)
    (tmp_path / "settings.toml").write_text("[server]\nprot = 1\n")
    with pytest.raises(InputError, match=r"line 2: unknown key server\.prot\. Did you mean port"):
        read_settings(tmp_path)
