import shlex
from types import SimpleNamespace

import pytest

from backtrail import shell


def test_a_posix_shell_reads_the_words_back():
    words = ["why", "我的 run's $HOME.jsonl"]
    assert shlex.split(shell.command_line(*words)) == words


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        (r"C:\runs\运行.jsonl", r"C:\runs\运行.jsonl"),
        ("a&b", '"a&b"'),
        ("my runs\\", '"my runs\\\\"'),
        ('{"a": 1}', '"{""a"": 1}"'),
    ],
)
def test_windows_gets_double_quotes(monkeypatch, word, typed):
    monkeypatch.setattr(shell, "os", SimpleNamespace(name="nt"))
    assert shell.command_line("why", word) == f"why {typed}"
