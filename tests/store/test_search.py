import json

import pytest
from msgspec.structs import replace

from backtrail.errors import BacktrailError
from backtrail.store.words import words_of
from tests.store.runs import EVERYTHING, Script, add, found


def test_what_is_found_and_what_is_not(workspace):
    chinese = Script().llm("我想申请退款，订单号是ORD20270104。", "好的").end()
    escaped = Script().tool(output=json.dumps({"note": "天气很好\nsunny"})).end()
    english = Script().llm("What is the refund policy?", "Two refunds were ISSUED for Müller.").end()
    failing = Script().tool("map.route", {"city": "Taipei"}, None, errors=["TimeoutError"]).end("failed")
    near = Script().llm("退回款项，申请退货", "policy on a refund").end()
    add(workspace, chinese, escaped, english, failing, near, Script(origin="replay").llm("退款").end())
    cases = {
        "退款": [chinese],
        "款": [near, chinese],
        "申请退款": [chinese],
        "订单 退款": [chinese],
        "ord20270104": [chinese],
        "２０２７０１０４": [chinese],
        "天气 sunny": [escaped],
        "REFUND policy": [near, english],
        '"refund policy"': [english],
        "issue MÜLLER": [english],
        "timeout": [failing],
        "TimeoutError upstream": [failing],
        "map.route taipei": [failing],
        "refund taipei": [],
        'NEAR(refund* OR "x': [],
        "fund": [],
        "refund policies": [near, english],
        "退款，订单号": [chinese],
        "订单号是ord20270104": [chinese],
        '"timeout error the upstream"': [failing],
        "refund & policy": [near, english],
    }

    for text, runs in cases.items():
        assert found(workspace, text) == [run.id for run in runs], text
    assert found(workspace, "refund", limit=1, offset=1) == [english.id]
    assert found(workspace, "refund", status="failed") == []


def test_a_snippet_names_its_step_and_marks_the_match(workspace):
    add(
        workspace,
        Script().llm().tool(output="A category. " * 30 + "The cat 已经退款 today. " + "Filler. " * 30).end(),
    )

    ((snippet,),) = [hit.snippets for hit in workspace.search("cat 退款", EVERYTHING)]

    assert (snippet.step, snippet.field) == (2, "output")
    assert [snippet.text[start:end] for start, end in snippet.marks][-2:] == ["cat", "退款"]
    assert len(snippet.text) < 130


def test_a_page_is_filled_past_runs_that_only_seem_to_match(workspace, monkeypatch):
    monkeypatch.setattr("backtrail.store.entries.words_in", lambda _: words_of(["red apple"]))
    wanted = add(workspace, *(Script().llm("red apple").end() for _ in range(2)))
    add(workspace, *(Script().llm("big melon").end() for _ in range(7)))

    assert found(workspace, '"red apple"', limit=2) == wanted[::-1]


@pytest.mark.parametrize(("phrase", "apart"), [("red apple", "apple, not red"), ("5月4日", "4月5日")])
def test_a_run_that_has_the_words_apart_is_not_opened(workspace, monkeypatch, phrase, apart):
    first, last = phrase[:3], phrase[3:]
    scripts = [Script().llm(phrase), Script().llm(apart), Script().llm(first, last)]
    wanted, *_ = add(workspace, *(script.end() for script in scripts))
    workspace.sync()
    opened, read = [], workspace.store.read
    monkeypatch.setattr(workspace.store, "read", lambda run_ids: opened.extend(run_ids) or read(run_ids))

    assert found(workspace, f'"{phrase}"') == opened == [wanted]


def test_a_phrase_reaches_from_a_part_of_a_compound_to_any_length(workspace):
    ids = add(workspace, Script().llm("ORD20270104已经发货了", "got ReadTimeout: ConnectError at last").end())

    for phrase in ("20270104已经发货了", "timeout connect", "got read timeout connect error at last"):
        assert found(workspace, f'"{phrase}"') == ids


def test_a_text_of_many_numbers_is_found(workspace):
    text = " ".join(map(str, range(100, 345)))
    ids = add(workspace, Script().llm(text).end())

    assert found(workspace, text) == ids


def test_a_run_that_was_indexed_without_its_wording_is_still_found(workspace):
    (run_id,) = add(workspace, Script().llm("red apple").end())
    (entry,) = workspace.indexer.entries([run_id])
    workspace.store.index([replace(entry, wording=b"")])
    if not workspace.settings.store:
        workspace.store.rows("DELETE FROM wordings")

    assert found(workspace, '"red apple"') == [run_id]


def test_text_that_arrives_later_is_found_with_the_earlier(workspace):
    run = Script().llm("alpha")
    add(workspace, run)
    assert found(workspace, "alpha omega") == []

    add(workspace, run.tool(output="omega").end())

    assert found(workspace, "alpha omega") == [run.id]


def test_there_must_be_a_word_to_search_for(open_workspace):
    for text in ("", " ?! ", "word " * 300):
        with pytest.raises(BacktrailError):
            found(open_workspace(), text)


def test_typed_addresses_and_numbers_find_their_stand_ins(project):
    project.write(
        "agent.py",
        """
        import backtrail

        backtrail.init()

        @backtrail.tool
        def contact(note):
            return "\\x1b[2J已联系"

        notes = {"ada@lovelace.org": "电话 13812345678", "bob@builder.org": "phone +1 415 867 5309"}
        for user, note in notes.items():
            backtrail.agent(name=user[:3], user_id=user, tags=[user])(lambda: contact(f"{user} {note}"))()
        """,
    )
    project.python("agent.py")

    def names(*args):
        return [run["name"] for run in project.json(*args)]

    assert names("search", "ada@lovelace.org") == names("search", "电话", "13812345678") == ["ada"]
    assert names("search", "+1 415 867 5309") == names("ls", "--user", "bob@builder.org") == ["bob"]
    assert names("ls", "--tag", "bob@builder.org") == ["bob"]
    page = project.cli("search", "联系", "ada@lovelace.org").stdout
    assert "step 1 output" in page
    assert "lovelace" not in page
    assert "\x1b" not in page
