"""Fake secrets, built at run time so that no scanner finds one in the repository."""

import base64
import json
import string

from backtrail.redact.checksums import is_china_id, is_luhn, is_taiwan_id

ALNUM = string.ascii_letters + string.digits


def noise(rng, size, alphabet=ALNUM):
    return "".join(rng.choices(alphabet, k=size))


def digits(rng, size):
    return noise(rng, size, string.digits)


def completed(stem, is_valid, endings=string.digits):
    return next(stem + ending for ending in endings if is_valid(stem + ending))


def api_key(rng):
    return "sk-" + "proj-" + noise(rng, 120, ALNUM + "-_") + "T3"


def jwt(rng):
    parts = ({"alg": "HS256"}, {"sub": noise(rng, 400)})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return ".".join([*encoded, noise(rng, 43)])


def private_key(rng):
    lines = base64.encodebytes(rng.randbytes(1200)).decode()
    return "-----BEGIN RSA " + f"PRIVATE KEY-----\n{lines}-----END RSA " + "PRIVATE KEY-----"


def opaque(rng):
    return noise(rng, 15) + digits(rng, 1) + noise(rng, 16)


def password(rng):
    return noise(rng, 5) + rng.choice("!@*+") + digits(rng, 2) + noise(rng, 3)


def card(rng):
    return completed(rng.choice(["4", "51", "62"]).ljust(2, "0") + digits(rng, 13), is_luhn)


def spaced_card(rng):
    number = card(rng)
    return " ".join(number[start : start + 4] for start in range(0, 16, 4))


def china_id(rng):
    return completed(
        f"110105{rng.randint(1950, 2010)}0{rng.randint(1, 9)}15{digits(rng, 3)}", is_china_id, "0123456789X"
    )


# By name: a maker of values, and the texts that a value may stand in.
SHAPED = {
    "OpenAI key": api_key,
    "DeepSeek key": lambda rng: "sk-" + rng.randbytes(16).hex(),
    "GitHub token": lambda rng: "ghp" + "_" + noise(rng, 36),
    "AWS key id": lambda rng: "AK" + "IA" + noise(rng, 16, string.ascii_uppercase + "234567"),
    "Google key": lambda rng: "AI" + "za" + noise(rng, 35),
    "Slack token": lambda rng: "xox" + f"b-{digits(rng, 12)}-{noise(rng, 24)}",
    "JWT": jwt,
    "private key": private_key,
    "card": card,
    "spaced card": spaced_card,
    "China id": china_id,
    "Taiwan id": lambda rng: completed(rng.choice("ABFH") + "1" + digits(rng, 7), is_taiwan_id),
    "SSN": lambda rng: f"{rng.randint(100, 665)}-{rng.randint(10, 99)}-{rng.randint(1000, 9999)}",
    "e-mail": lambda rng: f"{noise(rng, 6)}.{noise(rng, 3)}@{noise(rng, 5).lower()}.com.cn",
    "China mobile": lambda rng: "138" + digits(rng, 8),
    "Taiwan mobile": lambda rng: f"09{digits(rng, 2)}-{digits(rng, 3)}-{digits(rng, 3)}",
    "US phone": lambda rng: f"(415) 7{digits(rng, 2)}-{digits(rng, 4)}",
    "world phone": lambda rng: f"+44 20 {digits(rng, 4)} {digits(rng, 4)}",
}
SURROUNDINGS = [
    "@@",
    "use @@ now",
    "line\n@@\nline",
    "请用@@登录",
    "\t@@。",
    '"@@"',
    "('@@',)",
    "v=@@&x=1",
    "https://a.test/customers/@@?a",
    "号@@.",
]
KEY_PLACES = [
    '{"api_key": "@@"}',
    "{'X-Api-Key': '@@'}",
    '[["authorization", "Bearer @@"]]',
    '{"name": "x-api-key", "value": "@@"}',
    "Authorization: Basic @@\r\nHost: a",
    "Cookie: sid=@@\r\n",
    "GET /v1/models?key=@@&alt=sse",
    "https://a.test/cb?access_token=@@#top",
    "https://@@@github.com/a/b.git",
    "tool --api-key @@ -v",
    "tool --token=@@",
    '["tool", "--api-key", "@@"]',
    "export AWS_SECRET_ACCESS_KEY=@@\n",
    '  File "a.py", line 3\n    client = Client(api_key="@@")\n',
    'os.environ["SERVICE_TOKEN"] = "@@"',
    'client_secret: str = "@@"',
    "密钥：@@，请保存",
]
PASSWORD_PLACES = [
    '{"password": "@@"}',
    '{"密码": "@@"}',
    "connect(user='a', passwd='@@')",
    "db:\n  password: @@\n",
    "Server=a;Uid=b;Pwd=@@;",
    "postgres://admin:@@@db.internal:5432/app",
    "curl -u admin:@@ https://a.test",
    "mysql -u root -p@@ shop",
    "<user>a</user><password>@@</password>",
    "My password is @@.",
    "我的密码是@@，谢谢",
]
CASES = {name: (make, SURROUNDINGS) for name, make in SHAPED.items()} | {
    "named key": (opaque, KEY_PLACES),
    "named password": (password, PASSWORD_PLACES),
}


def sample(rng, name):
    """A value, and a text that holds it."""
    make, places = CASES[name]
    value = make(rng)
    return value, rng.choice(places).replace("@@", value, 1)


def nested(rng, text, depth):
    """`text` as JSON inside JSON, each level escaped as some language's encoder would."""
    for _ in range(depth):
        text = json.dumps({"content": text}, ensure_ascii=rng.random() < 0.5)
        for character, escape in (("/", "\\/"), ("+", "\\u002B"), ("&", "\\u0026"), ("@", "\\u0040")):
            if rng.random() < 0.2:
                text = text.replace(character, escape)
    return text.encode()


def unnested(data, depth):
    for _ in range(depth):
        data = json.loads(data)["content"]
    return data
