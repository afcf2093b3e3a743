"""The key, the environment, and what users switch on and off."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from backtrail.errors import BacktrailError
from backtrail.redact.redactor import Redactor
from backtrail.redact.stand_ins import find_stand_ins
from backtrail.settings import Settings
from tests.redact import samples

ADDRESS = "ann@corp.com"


def test_the_key_is_made_when_first_needed_and_is_the_owners_alone(tmp_path):
    home = tmp_path / "home"
    redactor = Redactor(Settings(home=str(home)))
    redactor.text("nothing here")
    assert not home.exists()

    stand_in = redactor.text(ADDRESS)

    assert os.name == "nt" or (home / "redact.key").stat().st_mode & 0o777 == 0o600
    assert Redactor(Settings(home=str(home))).text(ADDRESS) == stand_in
    assert Redactor(Settings(home=str(tmp_path / "other"))).text(ADDRESS) != stand_in
    assert (home / "redact.key").read_text() not in json.dumps(redactor.describe())


def test_racing_processes_agree_on_one_key(project):
    code = (
        "from backtrail.redact.redactor import Redactor; from backtrail.settings import load_settings;"
        "print(Redactor(load_settings()).describe()['key_id'])"
    )
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: project.python("-c", code).stdout, range(6)))) == 1
    assert [path.name for path in project.home.glob("redact*")] == ["redact.key"]


def test_a_shared_key_needs_no_file(tmp_path):
    one, two, other = (Redactor(Settings(home=str(tmp_path), redact_key=key)) for key in "aab")
    assert one.describe()["key_id"] == two.describe()["key_id"] != other.describe()["key_id"]
    assert one.text(ADDRESS) == two.text(ADDRESS) != other.text(ADDRESS)
    assert not any(tmp_path.iterdir())


def test_redaction_works_where_no_key_is_saved(tmp_path):
    (tmp_path / "file").touch()
    unwritable = Settings(home=str(tmp_path / "file" / "home"))
    assert Redactor(unwritable).text(ADDRESS) == Redactor(unwritable).text(ADDRESS) != ADDRESS
    assert Redactor(Settings(home=str(tmp_path / "home")), create_key=False).text(ADDRESS) != ADDRESS
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    "value", ["q7Zr2mXw9LpT", 'p/ss+"w\\nrd 1', "我的口令很长很长啊", "83920174655", "Ab3" * 400], ids=len
)
def test_a_variable_set_after_start_is_a_secret_anywhere(monkeypatch, value):
    redactor = Redactor(Settings())
    assert redactor.text(f"got {value}!") == f"got {value}!"
    monkeypatch.setenv("SHOP_PASSWORD", value)
    rng = random.Random(0)
    for depth in [1, 2, 3] * 5:
        kept = samples.unnested(redactor.json(samples.nested(rng, f"got {value}!", depth)), depth)
        assert kept == f"got {redactor.stand_ins_for(value)[0]}!"
    assert "SHOP_PASSWORD" in redactor.describe()["secret_variables"]


def test_a_variable_that_changes_keeps_both_values_secret(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "first-0123")
    redactor = Redactor(Settings())
    redactor.text("start")
    monkeypatch.setenv("SHOP_TOKEN", "second-0123")
    assert list(redactor.replacements(b'"first-0123 second-0123"').values()) == ["first-0123", "second-0123"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "postgres"),
        ("MAX_TOKENS", "10000000"),
        ("SSH_KEY", os.getcwd()),
        ("REGION", "eu-west-1"),
    ],
    ids=["word", "limit", "path", "setting"],
)
def test_ordinary_variables_are_kept(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert Redactor(Settings()).text(value) == value


def test_a_kind_can_be_switched_off():
    redactor = Redactor(Settings(redact_off=("Email",)))
    assert redactor.text(ADDRESS) == ADDRESS
    assert redactor.text("13812345678") != "13812345678"
    assert "email" not in redactor.describe()["kinds"]


def test_own_patterns_see_one_value_at_a_time():
    patterns = {"staff": r"工号(?P<value>\w+)", "note": r"private:.*", "account": r"^77\d{4}$"}
    redactor = Redactor(Settings(redact_patterns=patterns))
    document = ["工号A17。", json.dumps({"a": "private: 是", "b": 1}), 771234, "x771234"]

    redacted = redactor.json(json.dumps(document).encode())

    staff, note, account = find_stand_ins(redacted.decode())
    assert (staff.kind, note.kind, account.kind) == ("staff", "note", "custom")
    expected = [f"工号{staff.text}。", json.dumps({"a": note.text, "b": 1}), int(account.text), "x771234"]
    assert json.loads(redacted) == expected
    assert redactor.json(redacted) is redacted


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"redact_off": ("emails",)}, "no kind 'emails'. The kinds are: key, password, .*email"),
        ({"redact_patterns": {"staff": "(?<=a)b"}}, "'staff' in redact_patterns is not valid RE2"),
        ({"redact_patterns": {"two words": "a"}}, "cannot name a pattern"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(BacktrailError, match=message):
        Redactor(Settings(**settings))
