import ast
import re
import tomllib
from pathlib import Path

from backtrail.analysis import diagnosis
from backtrail.analysis.context import PART_NAMES, TOOL_PART_NAME
from backtrail.terminal import why
from tests.support.chats import diagnosed
from tests.support.stories import trip

PACKAGE = Path(diagnosis.__file__).parent
CHINESE = tomllib.loads((PACKAGE / "zh.toml").read_text("utf-8"))


def texts():
    """Every string in the code that explains a run, and those of them that a reader is sure to see."""
    written = {*PART_NAMES.values(), TOOL_PART_NAME}
    shown = set(written)
    for path in {*PACKAGE.rglob("*.py"), Path(why.__file__)} - {PACKAGE / "kinds.py"}:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        strings = {node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        written |= {node.value for node in strings}
        shown |= {node.value for node in strings - docstrings if re.search(r"\w \w.*\.$", node.value)}
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if ast.unparse(call.func) == "say" and call.args[0] in strings:
                shown.add(call.args[0].value)
            elif ast.unparse(call.func) == "counted":
                shown.add(f"{{n}} {call.args[1].value}")
    return written | shown, shown


def test_the_catalogue_has_all_that_is_said_and_no_more():
    written, shown = texts()
    assert shown - set(CHINESE) == set()
    assert set(CHINESE) - written == set()


def test_a_translation_has_the_same_blanks():
    for english, chinese in CHINESE.items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", chinese)), english


def test_the_language_changes_only_the_words():
    english, chinese = (diagnosed(trip().run(), language=language) for language in ("en", "zh"))
    for told in (english, chinese):
        assert [(found.kind, found.step) for found in told.findings] == [
            ("fallback", 3), ("waiting", 3), ("circuit_open", 3), ("retries", 3),
        ]  # fmt: skip
    assert "它经历了 3 次失败的尝试，为重试等待了 400ms，并且触发了熔断。总耗时" in chinese.story
    assert chinese.suspects[0].reason == chinese.findings[0].summary


def test_the_page_follows_the_locale_and_json_only_the_setting(project):
    file = str(trip().save(project.path / "trip.jsonl"))
    locale = {"LC_ALL": "zh_CN.UTF-8", "BACKTRAIL_LANGUAGE": ""}
    assert "建议：" in project.cli("why", file, env=locale).stdout
    assert project.json("why", file, env=locale)[0]["story"].isascii()
    assert "降级" in project.json("why", file, env={"BACKTRAIL_LANGUAGE": "zh"})[0]["story"]
