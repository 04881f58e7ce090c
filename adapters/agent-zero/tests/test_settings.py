"""`config.json`, as the form, the old plugin and people write it."""

import json

import pytest
from runbus_agent_zero.settings import Settings, SettingsError, load, old_plugin_is_enabled

OLD = {
    "port": 9000,
    "auto_start": False,
    "auth_token": "the-old-token",
    "cors_origins": "https://a.example, https://b.example",
    "max_concurrent_runs": 7,
    "max_body_size": 2048,
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "usr/plugins/runbus").mkdir(parents=True)
    return tmp_path / "usr/plugins/runbus/config.json"


def test_a_token_is_made_once_and_kept_private(tmp_path, file):
    settings = load(tmp_path)
    assert len(settings.auth_token) > 32 and settings.auth_token not in repr(settings)
    assert settings == load(tmp_path) == Settings(auth_token=settings.auth_token)
    assert (settings.address, settings.max_concurrent_runs) == ("127.0.0.1:8401", 5)
    assert file.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["agui-provider", "agui_provider"])
def test_the_old_plugins_settings_are_taken_over(tmp_path, file, name):
    old = file.parent.with_name(name)
    old.mkdir()
    (old / "plugin.yaml").touch()
    (old / "config.json").write_text(json.dumps(OLD | {"a_key_of_some_fork": 1}))
    assert load(tmp_path).origins == ["https://a.example", "https://b.example"]
    assert json.loads(file.read_text()).items() >= OLD.items()
    assert old_plugin_is_enabled(tmp_path)
    (old / ".toggle-0").touch()
    assert not old_plugin_is_enabled(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_are_read_as_people_type_them(tmp_path, file, encoding):
    typed = {"Port": " 9000", "auto_start": "False", "auth_token": " t\n", "host": "[::]"}
    typed |= {"cors_origins": ["*"], "max_body_size": "", "max_concurrent_runs": None}
    file.write_text(json.dumps(typed, indent=1), encoding, newline="\r\n")
    settings = load(tmp_path)
    assert settings == Settings(host="::", port=9000, auth_token="t", cors_origins="*")
    assert (settings.address, settings.auto_start) == ("[::]:9000", False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"port": 70000}', "port must be a whole number from 0 to 65535"),
        ('{"max_body_size": "1 MB"}', "max_body_size must be a whole number"),
        ('{"host": "example.com"}', "host must be an IP address"),
        ('{"auto_start": "maybe"}', "auto_start must be true or false"),
        ('{"auth_token": "hunter2 hunter2"}', "auth_token must be printable ASCII"),
        ('{"prot": 1}', "'prot' is not a setting"),
        ('{"port": 1,}', "not valid JSON .*line 1"),
        ("[]", "one JSON object"),
    ],
)
def test_a_mistake_is_named_and_the_file_is_left_alone(tmp_path, file, text, cause):
    file.write_text(text)
    with pytest.raises(SettingsError, match=f"config.json: .*{cause}") as refusal:
        load(tmp_path)
    assert "hunter2" not in str(refusal.value) and file.read_text() == text
