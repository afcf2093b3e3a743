"""What is found, what is left alone, and what takes a value's place."""

import base64
import json
import random
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtrail.redact.checksums import is_china_id, is_luhn, is_taiwan_id
from backtrail.redact.stand_ins import SECRET_KINDS, find_stand_ins
from tests.redact import samples


@pytest.mark.parametrize("name", samples.CASES)
def test_only_the_value_is_replaced_however_it_is_escaped(redactor, name):
    rng = random.Random(name)
    for _ in range(150):
        (value, text), depth = samples.sample(rng, name), rng.randint(1, 5)
        data = samples.nested(rng, text, depth)
        redacted = redactor.json(data)

        kept = samples.unnested(redacted, depth)
        [stand_in] = find_stand_ins(kept)
        live = redactor.replacements(data)[stand_in.text]
        assert value in live
        assert kept.replace(stand_in.text, live) == text
        assert [found.text for found in find_stand_ins(redacted.decode())] == [stand_in.text]
        assert redactor.json(redacted) is redacted


@pytest.mark.parametrize("name", samples.SHAPED)
def test_escaping_every_character_hides_nothing(redactor, name):
    value = samples.SHAPED[name](random.Random(0))
    data = '"{}"'.format("".join(f"\\u{ord(character):04x}" for character in value))
    assert json.loads(redactor.json(data.encode())) == redactor.text(value) != value


_rng = random.Random(0)
_FRAGMENTS = [
    *(make(_rng) for make in samples.SHAPED.values()),
    *(
        "password",
        "api_key",
        "--token ",
        "--password",
        "密码",
        "phone",
        "cookie: a=",
        "Bearer ",
        "://u:",
        "@h",
    ),
    *("with password ", "sshpass -p ", "MY_KEY", "key is ", "PIN", "auth=(", "ak=", "改成", "0086"),
    *(
        '"',
        "'",
        "\\",
        ":",
        ": ",
        "=",
        ",",
        "{",
        "}",
        "[",
        "]",
        "\n",
        " ",
        "`",
        "value",
        "abc12345XY",
        "1234567",
    ),
]
_texts = st.lists(st.sampled_from(_FRAGMENTS), max_size=6).map("".join)
_documents = st.recursive(
    _texts | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(_texts, inner, max_size=4) | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@settings(max_examples=600)
@given(_documents, st.booleans(), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_any_json_stays_json_and_a_second_pass_changes_nothing(redactor, document, as_ascii, separators):
    redacted = redactor.json(json.dumps(document, ensure_ascii=as_ascii, separators=separators).encode())
    assert type(json.loads(redacted)) is type(document)
    assert redactor.json(redacted) == redacted


def test_a_value_that_shows_only_beside_a_stand_in_goes_in_the_first_pass(redactor):
    redacted = redactor.text("orchid123\ta@b.cnpassword\n tokenlogin 是,Maple!4471 ok")
    assert redacted.endswith(" ok")
    assert "Maple" not in redacted
    assert redactor.text(redacted) == redacted


@pytest.mark.parametrize(
    "harmless",
    [
        "Reset your password. The password is incorrect, and a token is a unit of text.",
        "Password: must be 8 characters. Use the --password option, or --token TOKEN.",
        "Hash the password with SHA256. A password of 8-20 characters, password v2.0.1",
        "密码错误3次, PIN code 560001",
        "CACHE_KEY=9f86d081884c7d659a TOKEN_URL=https://a.cn/v2 KEY_FILE=id_ed25519 MAX_TOKENS=10000000",
        "The key is understanding-the-problem. docker run -p 8080:80, redis-cli -a $REDIS_PASSWORD",
        "密码是6-20位，密码错误，请重置密码",
        {
            "max_tokens": 4096,
            "prompt_tokens": 12345678,
            "token": "Hello",
            "next_page_token": "Cg8xMjM0NTY3OA",
        },
        {"password": {"type": "string", "description": "The password"}, "required": ["password", "email"]},
        {"password": "The user's password", "api_key": None, "secret": True, "has_password": False},
        ["Enter password: ", 12345678, "--password ", 12345678, "x"],
        ["OPENAI_API_KEY", "AWS_S3_TOKEN"],
        'password = input("Password: "); client = Client(api_key=os.environ["KEY"], token=self.token)',
        "def login(password: str, api_key: Optional[str] = None): connect(password=password)",
        'api_key="${OPENAI_API_KEY}" password=<password> postgres://user:${PASSWORD}@host PWD=/home/me1',
        {"order_id": "13812345678", "views": 13812345678, "tracking number": "4111111111111111"},
        "订单号：13812345678, order #4111111111111111, and 4111111111111112",
        {"created": 1798761600, "ms": 1798761600123, "ns": 1798761600123456789, "p": 0.4111111111111111},
        "2027-01-04T11:00:00.123456+08:00, 192.168.100.200, v1.2.3, +17.57 (0.79%), 1 234 567 890",
        "a@example.com b@mail.example.org c@host.test git@github.com:a/b logo@2x.png react@18.2.0",
        "task-" + "a1" * 12 + " sk-learn-is-a-library-for-python http://localhost:8080/@user",
    ],
    ids=lambda value: str(value)[:24],
)
def test_harmless_content_is_kept(redactor, harmless):
    for data in (
        json.dumps(harmless).encode(),
        json.dumps(json.dumps(harmless, ensure_ascii=False)).encode(),
    ):
        assert redactor.json(data) is data


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("SERVICE_API_KEY=@@", "abcdefghijk"),
        ("user=ann password=@@ host=db", "letmein"),
        ("password: @@", "letmein"),
        ('{"db_pass": "@@"}', "letmein"),
        ('{"password": "@@"}', "my password 123"),
        ('{"secret": "@@"}', "opensesame"),
        ('{"cvv": "@@"}', "123"),
        ("卡号：@@", "6222021234567890123"),
        ("身份证号码是@@", "110105194912310021"),
        ("联系电话：@@", "62345678"),
        ("to @@", "ann@example.com.cn"),
        ("?to=@@", "ann%40corp.com"),
    ],
)
def test_a_plain_value_is_found_by_its_name(redactor, place, value):
    assert list(redactor.replacements(json.dumps(place.replace("@@", value)).encode()).values()) == [value]


def test_media_hashes_ids_and_floats_are_kept(redactor):
    rng = random.Random(0)
    planted = base64.b64encode(rng.randbytes(300)).decode() + "/AI" + "za" + samples.noise(rng, 35) + "+A=="
    document = {
        "media": [
            encode(rng.randbytes(2_000_000)).decode()
            for encode in (base64.b64encode, base64.urlsafe_b64encode)
        ],
        "signature": planted,
        "hashes": [rng.randbytes(size).hex() for size in (16, 20, 32) * 2000],
        "ids": [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(5000)],
        "embedding": [rng.gauss(0, 1) * 10 ** rng.randint(-8, 12) for _ in range(20_000)],
    }
    data = json.dumps(document).encode()
    assert redactor.replacements(data) == {}
    assert find_stand_ins(data.decode()) == []


@pytest.mark.parametrize("place", ['["{0}","{1}","{0}"]', '"data:image/png;base64,{0} {1}"', '"{1},{0}"'])
def test_a_value_beside_media_is_found(redactor, place):
    image = base64.b64encode(random.Random(0).randbytes(60_000)).decode()
    redacted = redactor.json(place.format(image, "ann@corp.cn").encode()).decode()
    assert redacted == place.format(image, redactor.text("ann@corp.cn"))


@pytest.mark.parametrize(
    "password", ['a"b', "ends in \\", "it's", "两个 词", "x" * 9 + "y" * 5000, "a\\nb"], ids=len
)
@pytest.mark.parametrize("depth", range(4))
def test_a_quoted_password_goes_whole(redactor, password, depth):
    data = samples.nested(random.Random(0), json.dumps({"password": password, "n": 1}), depth)
    [(stand_in, live)] = redactor.replacements(data).items()
    assert live == password
    assert json.loads(samples.unnested(redactor.json(data), depth)) == {"password": stand_in, "n": 1}


def test_numbers_stay_numbers(redactor):
    rng = random.Random(0)
    document = {"card": int(samples.card(rng)), "手机": 13812345678, "phone": 4155552671, "password": 123456}
    redacted = redactor.json(json.dumps(document).encode())
    kept = json.loads(redacted)
    assert all(isinstance(kept[name], int) and document[name] != kept[name] < 2**53 for name in document)
    assert [found.kind for found in find_stand_ins(redacted.decode())] == ["card", "phone", "phone", "secret"]


def test_stand_ins_pass_their_validators(redactor):
    rng = random.Random(0)
    for _ in range(100):
        assert is_luhn(redactor.text(samples.card(rng)))
        assert is_china_id(redactor.text(samples.china_id(rng)))
        assert is_taiwan_id(redactor.text(samples.SHAPED["Taiwan id"](rng)))


def test_check_digits_agree_with_published_examples():
    assert (is_luhn("79927398713"), is_luhn("79927398714")) == (True, False)
    assert (is_china_id("11010519491231002X"), is_china_id("110105194912310021")) == (True, False)
    assert (is_taiwan_id("A123456789"), is_taiwan_id("A123456788")) == (True, False)


def test_a_value_has_one_stand_in_whichever_rule_finds_it(redactor):
    value = samples.opaque(random.Random(0))
    text = redactor.text(f"password={value} x://u:{value}@h --api-key {value}")
    [(kind, stand_in)] = {(found.kind, found.text) for found in find_stand_ins(text)}
    assert kind in SECRET_KINDS
    assert stand_in in redactor.stand_ins_for(value)
    assert redactor.text("+86 13812345678") == "+86 " + redactor.text("13812345678")


def test_an_echo_of_a_named_secret_gets_its_stand_in(redactor):
    arguments, error = b'{"user":"ann","password":"hunter22"}', b'{"message":"ann: hunter22 is wrong"}'
    assert redactor.without_echoes(error) is error
    stand_in = json.loads(redactor.json(arguments))["password"]
    assert redactor.without_echoes(error) == error.replace(b"hunter22", stand_in.encode())
    assert redactor.json(error) is error


@pytest.mark.parametrize("value", ["hunter22", 'a"b\\c d9', "密码很长很长啊1", "12345678", "#$%^&*()!"])
def test_a_run_hides_a_named_secret_wherever_it_is_quoted_afterwards(redactor, value):
    run = redactor.for_run()
    stand_in = json.loads(run.json(json.dumps({"password": value}).encode()))["password"]
    for ascii_only in (True, False):
        quoted = json.dumps({"log": json.dumps([f"tried {value} twice"], ensure_ascii=ascii_only)}).encode()
        assert json.loads(json.loads(run.json(quoted))["log"]) == [f"tried {stand_in} twice"]
        assert redactor.for_run().json(quoted) is quoted


def test_a_run_leaves_a_password_that_is_a_plain_word_in_its_prose(redactor):
    run = redactor.for_run()
    assert b"postgres" not in run.json(b'{"password":"postgres"}')
    assert run.text("postgres is down") == "postgres is down"


@pytest.mark.parametrize(
    ("password", "later"),
    [
        ("test123", "latest123 test1234.py"),
        ("1,2,3,4", [1, 2, 3, 4]),
        ("1.234567", 21.2345678),
        ("Mot de passe", "Mot de passe"),
        ("请输入六位数字", "请输入六位数字"),
    ],
)
def test_a_run_leaves_what_only_resembles_its_password(redactor, password, later):
    run, data = redactor.for_run(), json.dumps(later, separators=(",", ":"), ensure_ascii=False).encode()
    run.json(json.dumps({"password": password}).encode())
    assert run.json(data) == data


def test_a_secret_that_reads_as_json_goes_from_strings_and_spares_lists(redactor):
    run = redactor.for_run()
    run.json(b'{"password":"1,2,3,4"}')
    said, numbers = json.loads(run.json(b'["say \\"1,2,3,4",[1,2,3,4]]'))
    assert "1,2,3,4" not in said
    assert numbers == [1, 2, 3, 4]


def test_values_are_found_at_any_distance_from_each_other(redactor):
    rng = random.Random(0)
    values = [samples.SHAPED[name](rng) for name in rng.choices(list(samples.SHAPED), k=600)]
    text = "".join(value + "\n" + "好" * rng.randrange(1, 250) for value in values)
    assert list(redactor.replacements(json.dumps(text).encode()).values()) == values


def test_text_with_a_lone_surrogate(redactor):
    assert redactor.text("a\ud800") == "a\ud800"
    assert "13812345678" not in redactor.text("\ud800 13812345678")


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(
    "text",
    [
        '{"api_keys": ["Zq81kfLw02xP", "b7Hd93mQa1Zt"], "note": "kept1234"}',
        '{"password": [\n  "Zq81kfLw02xP",\n  "b7Hd93mQa1Zt"\n], "note": "kept1234"}',
        "SECRETS = ('Zq81kfLw02xP', 'b7Hd93mQa1Zt')  # kept1234",
    ],
)
def test_each_secret_in_a_named_list_is_replaced(redactor, text, depth):
    rng = random.Random(depth)
    kept = samples.unnested(redactor.json(samples.nested(rng, text, depth)), depth)
    assert len(find_stand_ins(kept)) == 2
    assert "kept1234" in kept


def test_a_long_list_of_secrets_is_replaced_to_its_end(redactor):
    data = json.dumps({"api_keys": [f"Zq81kfLw{number}" for number in range(500)]}).encode()
    assert b"Zq81" not in redactor.json(data)


def test_lists_that_only_sound_secret_are_kept(redactor):
    lists = {"tokens": ["2024-01-01", "hello"], "secrets": ["OPENAI_API_KEY"], "stop_tokens": ["<|end1|>"]}
    data = json.dumps(lists).encode()
    assert redactor.json(data) == data
