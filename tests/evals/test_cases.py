import pytest

from backtrail.errors import BacktrailError
from backtrail.evals.cases import read_cases
from backtrail.evals.matching import equals, holds


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_cases(tmp_path / name)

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
        ("a.csv", "输入,期望\n你好,1".encode("gbk"), "not in UTF-8"),
        ("a.jsonl", '{"input": 1}\n\n{"input": oops}\n', "line 3: not valid JSON"),
        ("a.jsonl", '{"input": 1, "input": 2}', "input is given twice"),
        ("a.jsonl", '{"input": ' + "[" * 100_000, "nested too deeply"),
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
