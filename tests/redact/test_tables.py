"""A column of credentials, in each way that tools return a table."""

import csv
import io
import json

import pytest

PASSWORDS = [f"orchid{number:04}" for number in range(400)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_markdown(rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def as_insert(rows):
    return (
        f"INSERT INTO users ({', '.join(rows[0])}) VALUES {', '.join(str(tuple(row)) for row in rows[1:])};"
    )


FORMS = {
    "csv": as_csv,
    "quoted csv": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "semicolons": lambda rows: as_csv(rows, delimiter=";", lineterminator="\n"),
    "tabs": lambda rows: as_csv(rows, delimiter="\t"),
    "markdown": as_markdown,
    "insert": as_insert,
    "lists": lambda rows: rows,
    "query": lambda rows: {"columns": rows[0], "rows": rows[1:]},
    "query as text": lambda rows: json.dumps({"columns": rows[0], "rows": rows[1:]}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("heading", "column"), [("password", 0), ("登录密码", 1), ("user_pwd", 3)])
def test_the_whole_column_goes_and_no_other(redactor, form, heading, column):
    rows = [["name", "note", "code"], *([f"user{n:04}", "a, b" + " c" * 60, f"X{n:07}"] for n in range(400))]
    for row, cell in zip(rows, [heading, *PASSWORDS], strict=True):
        row.insert(column, cell)
    data = json.dumps(FORMS[form](rows), ensure_ascii=False).encode()
    assert list(redactor.replacements(data).values()) == PASSWORDS
    redacted = redactor.json(data)
    assert type(json.loads(redacted)) is type(json.loads(data))
    assert redactor.json(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        'user,password,note\nkim,orchid01,"say ""hi"",\nok"\n\nbob,orchid02,x',
        "user,old_password,new_password\nkim,orchid01,orchid02",
        f'note,password\n"{"word " * 200}",orchid01\nx,orchid02',
        " id | password \n----+----------\n  1 | orchid01 \n  2 | orchid02 \n(2 rows)",
        "INSERT INTO u (at, password) VALUES (NOW(), 'orchid01'), (NOW(), 'orchid02');",
    ],
)
def test_an_awkward_row_hides_no_value(redactor, text):
    assert list(redactor.replacements(json.dumps(text).encode()).values()) == ["orchid01", "orchid02"]


def test_a_run_hides_a_cell_that_is_passed_on_and_forgets_no_earlier_secret(redactor):
    run = redactor.for_run()
    run.json(b'{"token":"Zq8wX2vB7nM4kL9"}')
    run.text(as_csv([["user", "password"], *(["ann", f"orchid{n:04}"] for n in range(1200))]))
    run.json(json.dumps([{"phone": 13800000000 + n} for n in range(1200)]).encode())
    passed_on = ["Zq8wX2vB7nM4kL9", "line\norchid0003", 13800000499]
    assert set(json.loads(run.json(json.dumps(passed_on).encode()))).isdisjoint(passed_on)


@pytest.mark.parametrize(
    "text",
    [
        "id,next_page_token\n1,Tg7Hq2Wm9Xc4Rb6Ln1Vz8Kd3",
        "rank,token\n1,internationalization",
        "user,password\nann,********",
        "id,subject,state\n1,Forgot password,open\n2,Office365,closed",
        "用户,上次修改密码\nkim,2026-12-01",
        "| Name | Type |\n|---|---|\n| password | str |\n| address1 | str |",
        "[(0, 'id', 'INT'), (1, 'password', 'TEXT'), (2, 'address1', 'TEXT')]",
        "def connect(host,password,\n    port1234,timeout30,retries)",
    ],
)
def test_a_column_that_only_sounds_secret_is_kept(redactor, text):
    assert redactor.text(text) == text
