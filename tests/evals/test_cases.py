import csv
import io
import random
import time
import tracemalloc
from contextlib import suppress

import pytest

from backtrail.errors import BacktrailError
from backtrail.evals.cases import read_cases
from backtrail.evals.checks import Rules, checks_of
from backtrail.evals.matching import equals, holds

BILLION_LAUGHS = "k0: &k0 [ha]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(40))


@pytest.fixture
def read(tmp_path):
    def read(name, text, *encoding):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_cases(tmp_path / name, *encoding)

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'input,expected,tags\n"Bond, James",007,"spy,uk"\n'),
        (
            "a.csv",
            "\ufeffCases;;\r\n;;\r\n Input ;Expected Output;TAGS\r\n\r\nBond, James;007;spy, uk\r\n;;\r\n",
        ),
        ("a.csv", "sep=;\n输入;期望;标签\nBond, James;007;spy、uk"),
        ("a.csv", "ｉｎｐｕｔ，期望，标签\nBond, James，007，spy|uk"),
        ("a.tsv", "question\tanswer\ttag\t\nBond, James\t007\tspy uk\t\n".replace("spy uk", "spy;uk")),
        ("a.jsonl", '\ufeff\n{"Input": "Bond, James", "expected": "007", "tags": ["spy", "uk"]}\r\n\r\n'),
        ("a.json", '[\n{"input": "Bond, James", "expected": "007", "tags": "spy, uk"}\n]'),
        (
            "a.json",
            '{"name": "x", "cases": [{"input": "Bond, James", "expected": "007", "tags": ["spy", "uk"]}]}',
        ),
        ("a.yaml", "- input: Bond, James\n  expected: 007\n  tags: [spy, uk]\n"),
        ("a.yml", "cases:\n  - 输入: Bond, James\n    期望: 007\n    tags: spy, uk\n"),
        ("a.yaml", "---\ninput: Bond, James\nexpected: 007\ntags: [spy, uk]\n---\n"),
    ],
)
def test_files_as_people_save_them(read, name, text):
    [case] = read(name, text)
    assert (case.input, case.expected, case.tags) == ("Bond, James", "007", ["spy", "uk"])


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_is_read_if_it_is_named(read, encoding):
    [case] = read(
        "a.txt", "序号\t用例编号\t题目\t正确答案\r\n1\tA\t你好\t再见\r\n".encode(encoding), encoding
    )
    assert (case.id, case.input, case.expected) == ("1", "你好", "再见")


@pytest.mark.parametrize("typed", ["1500", "1,500", "1.500", "1\xa0500", "1'500", "1500.0", "1.5E+03"])
def test_a_count_in_any_country(read, typed):
    assert read("a.csv", f"input;max_tokens\na;{typed}")[0].max_tokens == 1500


def test_a_case_with_a_list_of_its_own_is_one_case(read):
    [case] = read("a.jsonl", '{"question": "translate", "examples": [{"input": "a"}, {"input": "b"}]}')
    assert case.input == "translate"


@pytest.mark.parametrize(
    ("name", "text", "size", "said"),
    [
        ("a.csv", "input", 256 * 2**20 + 1, "larger than 256 MB"),
        ("a.csv", "title\n" * 50 + "input\na", None, "no header row"),
        ("a.jsonl", '{"input": ' + "[" * 100_000, None, "nested too deeply"),
        ("a.yaml", "- " * 5000 + "a", None, "nested too deeply"),
        ("a.yaml", BILLION_LAUGHS, None, "more than 5,000,000 values"),
    ],
    ids=["size", "header", "JSON depth", "YAML depth", "aliases"],
)
def test_past_a_limit_a_file_is_refused_cheaply(tmp_path, name, text, size, said):
    with (tmp_path / name).open("wb") as file:
        file.write(text.encode())
        file.truncate(size)
    started = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(BacktrailError, match=said):
            read_cases(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 30


SCRAPS = (
    *"[]{},:;\"'\\\n\r\t -#&*!|>?%\0\ufeff，输",
    "\\ud800",
    "1e999",
    "null",
    "<<: ",
    "!!set ",
    "!!binary ",
    "---\n",
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.csv",
            'id,input,expected,tags,max_steps,schema,tolerance\n1,"a, b",7,[x],3,{},1%\n2,{},8,y,4,,\n',
        ),
        ("a.json", '{"cases": [{"input": {"a": [1.5]}, "expected": "7", "regex": "a{2}", "max_cost": 1}]}'),
        ("a.yaml", "cases:\n- &a\n  input: {a: [1]}\n  tags: [x]\n  expected: 7\n- <<: *a\n  id: 2\n"),
    ],
    ids=["csv", "json", "yaml"],
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(read, name, text):
    draw, readable = random.Random(1), 0
    for _ in range(200):
        damaged = text
        for _ in range(draw.randint(1, 3)):
            at = draw.randrange(len(damaged))
            damaged = damaged[:at] + draw.choice(SCRAPS) + damaged[at + draw.randint(0, 2) :]
        with suppress(BacktrailError):
            readable += bool([checks_of(case, Rules(), {}) for case in read(name, damaged)])
    assert 0 < readable < 200


@pytest.mark.parametrize("separator", ",;\t")
def test_any_text_survives_a_spreadsheets_quoting(read, separator):
    draw = random.Random(2)
    rows = [["".join(["a", *draw.choices(',;|，\t\n "输', k=6), "z"]) for _ in "12"] for _ in range(100)]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([["input", "expected"], *rows])
    assert [[case.input, case.expected] for case in read("a.csv", file.getvalue())] == rows


def test_yaml_keeps_what_was_typed(read):
    [case] = read("a.yaml", "- input: [no, 12:30, 2027-01-04, 3.10, 1_000, 0x1F, 12, 1.5, true]")
    assert case.input == ["no", "12:30", "2027-01-04", "3.10", "1_000", "0x1F", 12, 1.5, True]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.csv", 'input,expected\n"two\nlines",1\n1,2,3\n', "line 4: more cells"),
        ("a.csv", 'input,expected\na,1\n"open,2\nb,3\n', "line 3: a quotation mark"),
        ("a.csv", "input,expected\na,1\n,2\n", "line 3: the case has no `input`"),
        ("a.csv", "input,expectd\na,1\n", "Write `expected`"),
        ("a.csv", "id,input\n1,a\n1,b\n", "line 3: the id 1 is already that of line 2"),
        ("a.csv", "question,prompt\na,b\n", "both question and prompt"),
        ("a.csv", "input,max_cost\na,cheap\n", "line 2: `max_cost` is 'cheap'"),
        ("a.csv", "a,b\n1,2\n", "no header row"),
        ("a.csv", "input,expected\n", "holds no cases"),
        ("a.csv", "输入,期望\n你好,1".encode("gbk"), "--encoding"),
        ("a.csv", "input,max_cost\na,NaN\n", "line 2: `max_cost` is 'NaN'"),
        ("a.csv", "input,expected\na,2.02701E+17\n", "line 2: a spreadsheet has rounded"),
        ("a.et", "", "is a workbook"),
        ("a.yaml", "- input: a\n- input: {{question}}\n", "line 2: not valid YAML: a key is not text"),
        ("a.yaml", "- input: a\n- input: \x00\n", "line 2: not valid YAML"),
        ("a.yaml", "- input: !!int many\n", "does not fit its tag"),
        ("a.yaml", "- input: !!set [1]\n", "does not fit its tag"),
        ("a.jsonl", '{"input": 1}\n\n{"input": oops}\n', "line 3: not valid JSON"),
        ("a.jsonl", '{"input": 1, "input": 2}', "input is given twice"),
        ("a.json", '{"cases": [\n{"input": 1},\n{"expected": 1}]}', "line 3: the case has no `input`"),
        ("a.json", '[{"input": 1},', "never closed"),
        ("a.yaml", "- input: a\n- input: b\n  input: c\n", "line 3: not valid YAML: input is given twice"),
        ("a.yaml", "- input: a\n- just text\n", "line 2: a case is a set of fields"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(read, name, text, said):
    with pytest.raises(BacktrailError) as raised:
        read(name, text)
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("expected", "found_in", "not_in"),
    [
        (
            "3780",
            ["答案是3780。", "3,780", "３７８０", "$3780.00.", "3780km", "1，3780", 3780.0],
            ["37801", "3780.5", "13780", "-3780", "0.3780", "13,780", "3,780,000", "A3780"],
        ),
        (7, ["7 days", "3-7", "是7。"], ["007", "17", "7.1.2"]),
        ("007", ["agent 007."], ["7", "0071", "1007"]),
        ("-5", ["it is −5°C"], ["5", "3-5"]),
        ("no", ["No, thanks", "答案是no。"], ["know", "not", "noël"]),
        ("台北", ["去台北市"], ["台南"]),
        ("New York", ["in new\nyork!"], ["New Yorker"]),
        ("12 kg", ["12 kg"], ["112 kg", "0.12 kg"]),
        ("gpt-4", ["GPT-4.", "用gpt-4吧"], ["gpt-4o"]),
        ("2027/1/4", ["on 2027-01-04T09:00", "是2027年1月4日。"], ["2027-01-14", "2027/4/1", "2027-01-045"]),
        ("1月4日", ["2027年1月4日"], ["11月4日"]),
        ("1.234,5", ["1234.5", "1.234,5 €"], ["1.234"]),
        ("3.78E+03", ["3780"], ["3.78"]),
        ("B", ["(B)"], ["B2"]),
        ("50%", ["50 %", "40%-50%", "50.0%"], ["-50%", "150%"]),
        ("$1,200", ["$1,200.00", "$1200"], ["$1,200.05", "$1,200,000", "-$1,200"]),
        ("don't", ["I don’t"], ["I do"]),
        ({"note": ""}, [{"note": ""}], [{"note": "x"}]),
        ("total", [{"label": "total"}], [{"total": 1}]),
        (["a1", 2], ["2 and a1"], ["a1"]),
        (
            {"city": "Oslo"},
            [{"city": "Oslo", "n": 1}, '```json\n{"city": "Oslo"}\n```'],
            [{"town": "Oslo"}, "Oslo"],
        ),
    ],
)
def test_contains_finds_whole_words_and_numbers(expected, found_in, not_in):
    assert [answer for answer in [*found_in, *not_in] if holds(answer, expected)] == found_in


def test_exact():
    assert equals(" 007\n", "007")
    assert equals(7, "7")
    assert equals(True, "TRUE")
    assert not equals({"a": [True]}, {"a": [1]})
    assert equals('{"a": 1}', {"a": 1})
    assert not any([equals("7", "007"), equals(7, "007"), equals("Yes", "yes"), equals(True, 1)])
