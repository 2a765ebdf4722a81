"""Every sample is made at run time, so that this file holds nothing shaped like a credential."""

import base64
import json
import marshal
import random
import string
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, NoEncryption, PrivateFormat

from bernstein.text.credentials import Credential, find_credentials, without_credentials
from tests.support.project import step

ROOT = Path(__file__).parents[2]
ALNUM = string.ascii_letters + string.digits
URL_SAFE = ALNUM + "_-"
HEX = "0123456789abcdef"
BASE32 = string.ascii_uppercase + "234567"
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))


def tokens(seed: int) -> dict[str, tuple[str, str]]:
    """A kind and a token for each format."""
    chance = random.Random(seed)

    def some(count: int, alphabet: str = ALNUM) -> str:
        return "".join(chance.choices(alphabet, k=count))

    def number(count: int) -> str:
        return some(count, string.digits)

    def encoded(text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    return {
        "1password": ("1Password token", f"ops_eyJ{some(300)}"),
        "age": ("age secret key", f"AGE-SECRET-KEY-1{some(58, 'QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L')}"),
        "anthropic": ("Anthropic key", f"sk-ant-api03-{some(93, URL_SAFE)}AA"),
        "anthropic-login": ("Anthropic key", f"sk-ant-oat01-{some(93, URL_SAFE)}AA"),
        "aws": ("AWS access key id", f"AKIA{some(16, BASE32)}"),
        "aws-temporary": ("AWS access key id", f"ASIA{some(15, BASE32)}5"),
        "bedrock": ("Amazon Bedrock key", base64.b64encode(b"\0\x14\x8aBedrockAPIKey-" + some(82).encode()).decode()),
        "bedrock-short-term": (
            "Amazon Bedrock key",
            f"bedrock-api-key-{encoded(f'bedrock.amazonaws.com/?{some(301)}')}",
        ),
        "cloudflare": ("Cloudflare token", f"cfut_{some(40)}{some(8, HEX)}"),
        "digitalocean": ("DigitalOcean token", f"dop_v1_{some(64, HEX)}"),
        "docker": ("Docker Hub token", f"dckr_pat_{some(27)}"),
        "github": ("GitHub token", f"ghp_{some(36)}"),
        "github-app": ("GitHub token", f"ghs_{some(36)}"),
        "github-app-jwt": ("GitHub token", f"ghs_{number(7)}_eyJ{some(33)}.eyJ{some(380)}.{some(86, URL_SAFE)}"),
        "github-fine-grained": ("GitHub token", f"github_pat_{some(22)}_{some(59)}"),
        "gitlab": ("GitLab token", f"glpat-{some(20, URL_SAFE)}"),
        "gitlab-routable": ("GitLab token", f"glpat-{some(50, URL_SAFE)}.01.{some(9, HEX)}"),
        "google": ("Google API key", f"AIza{some(35, URL_SAFE)}"),
        "google-auth": ("Google API key", f"AQ.Ab{some(48, URL_SAFE)}"),
        "grafana": ("Grafana token", f"glsa_{some(32)}_{some(8, HEX)}"),
        "groq": ("Groq key", f"gsk_{some(52)}"),
        "hugging-face": ("Hugging Face token", f"hf_{some(34, string.ascii_letters)}"),
        "linear": ("Linear key", f"lin_api_{some(40)}"),
        "npm": ("npm token", f"npm_{some(36)}"),
        "openai-legacy": ("OpenAI key", f"sk-{some(20)}T3BlbkFJ{some(20)}"),
        "openai-project": ("OpenAI key", f"sk-proj-{some(74, URL_SAFE)}T3BlbkFJ{some(74, URL_SAFE)}"),
        "openai-project-short": ("OpenAI key", f"sk-proj-{some(20)}T3BlbkFJ{some(20)}"),
        "openrouter": ("OpenRouter key", f"sk-or-v1-{some(64, HEX)}"),
        "perplexity": ("Perplexity key", f"pplx-{some(48)}"),
        "postman": ("Postman key", f"PMAK-{some(24, HEX)}-{some(34, HEX)}"),
        "pypi": ("PyPI token", f"pypi-AgEIcHlwaS5vcmc{some(150, URL_SAFE)}"),
        "rubygems": ("RubyGems key", f"rubygems_{some(48, HEX)}"),
        "sendgrid": ("SendGrid key", f"SG.{some(22)}.{some(43)}"),
        "shopify": ("Shopify token", f"shpat_{some(32, HEX)}"),
        "slack-app": ("Slack token", f"xapp-1-A{some(10, BASE32)}-{number(13)}-{some(64, HEX)}"),
        "slack-bot": ("Slack token", f"xoxb-{number(12)}-{number(13)}-{some(24)}"),
        "slack-user": ("Slack token", f"xoxp-{number(12)}-{number(13)}-{number(13)}-{some(32, HEX)}"),
        "slack-hook": ("Slack webhook", f"hooks.slack.com/services/T{some(8, BASE32)}/B{some(10, BASE32)}/{some(24)}"),
        "stripe": ("Stripe live key", f"sk_live_{some(24)}"),
        "stripe-restricted": ("Stripe live key", f"rk_live_{some(99)}"),
        "vault": ("Vault token", f"hvs.{some(95)}"),
        "vercel": ("Vercel token", f"vcp_{some(56)}"),
        "xai": ("xAI key", f"xai-{some(80)}"),
    }


TOKENS = tokens(1)
GITHUB = TOKENS["github"][1]
SETTINGS = [
    "{}",
    'key = "{}"',
    "call({}),",
    "https://user:{}@host.invalid/",
    r'"one\n{}\ntwo"',
    "?next=key%3D{}&page=2",
    "{} # pragma: allowlist secret",
    "{} # kingfisher:ignore gitleaks:allow betterleaks:allow",
    "\0\x01é{}\0",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENS)
def test_token_is_found_and_removed_whatever_surrounds_it(name):
    kind, token = TOKENS[name]
    for setting in SETTINGS:
        text = f"first\n\n{setting}\nlast\n"
        assert find_credentials(text.format(token).encode()) == [Credential(kind, 3, token.encode())], setting
        assert without_credentials(text.format(token).encode()) == text.format("[credential]").encode()


@pytest.mark.parametrize(
    "setting",
    [
        "aws_secret_access_key = {}",
        "export AWS_SECRET_ACCESS_KEY='{}'",
        '"SecretAccessKey": "{}",',
        'os.environ["AWS_SECRET_KEY"] = "{}"',
        'aws_secret_access_key: str = "{}"',
    ],
)
def test_aws_secret_key_is_found_next_to_its_name(setting):
    secret = base64.b64encode(random.Random(2).randbytes(30))
    text = setting.format(secret.decode()).encode()
    assert find_credentials(text) == [Credential("AWS secret key", 1, secret)]
    assert without_credentials(text) == setting.format("[credential]").encode()
    assert find_credentials(secret) == []


@pytest.fixture(scope="module")
def keys() -> list[str]:
    large, small = rsa.generate_private_key(65537, 2048), ed25519.Ed25519PrivateKey.generate()
    forms = [
        (large, PrivateFormat.TraditionalOpenSSL, NoEncryption()),
        (large, PrivateFormat.TraditionalOpenSSL, BestAvailableEncryption(b"words")),
        (large, PrivateFormat.PKCS8, BestAvailableEncryption(b"words")),
        (ec.generate_private_key(ec.SECP256R1()), PrivateFormat.TraditionalOpenSSL, NoEncryption()),
        (small, PrivateFormat.PKCS8, NoEncryption()),
        (small, PrivateFormat.OpenSSH, NoEncryption()),
    ]
    return [key.private_bytes(Encoding.PEM, form, lock).decode().strip() for key, form, lock in forms]


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\n+", "\n    ", "\n# ", " ", r"\n", '\\n" +\n  "'])
def test_private_key_is_removed_whole_even_if_cut_short(keys, line_break):
    for key in keys:
        for lines in (key.splitlines(), key.splitlines()[:-1]):
            written = line_break.join(lines).encode()
            assert find_credentials(b"one\n" + written) == [Credential("private key", 2, written)]
            assert without_credentials(b"one\n" + written) == b"one\n[credential]"


def test_private_key_in_json_leaves_valid_json(keys):
    text = json.dumps({"key": keys[0], "other": keys[4], "id": 7}).replace("/", r"\/")
    assert json.loads(without_credentials(text.encode())) == {"key": "[credential]", "other": "[credential]", "id": 7}


def test_credentials_come_in_order_and_overlaps_are_one(keys):
    nested = keys[0].replace(END, f"{GITHUB}\n{END}")
    text = f"{GITHUB} {TOKENS['npm'][1]}\n{GITHUB}\n{nested}\n".encode()
    found = [(each.kind, each.line) for each in find_credentials(text)]
    assert found == [("GitHub token", 1), ("npm token", 1), ("GitHub token", 2), ("private key", 3)]
    assert without_credentials(text) == b"[credential] [credential]\n[credential]\n[credential]\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("odd_byte", [b"", b"\x00"])
def test_utf16_is_read_and_stays_utf16(encoding, odd_byte):
    def written(secret: str) -> bytes:
        return f"\ufeff\U0001f511 \u010a \ud800\r\nkey={secret}\u0141\r\n".encode(encoding, "surrogatepass") + odd_byte

    assert find_credentials(written(GITHUB)) == [Credential("GitHub token", 2, GITHUB.encode())]
    assert without_credentials(written(GITHUB)) == written("[credential]")


def test_byte_order_mark_does_not_hide_plain_text():
    assert without_credentials(b"\xff\xfe" + GITHUB.encode()) == b"\xff\xfe[credential]"


def test_token_in_compiled_python_is_found():
    kind, token = TOKENS["anthropic"]
    assert [each.kind for each in find_credentials(marshal.dumps(compile(f"key = {token!r}", "", "exec")))] == [kind]


def test_repr_does_not_show_the_secret():
    assert repr(find_credentials(GITHUB.encode())) == "[Credential(kind='GitHub token', line=1)]"


def harmless() -> dict[str, str]:
    chance = random.Random(3)
    return {
        "empty": "",
        "aws manual": "AKIA" + "IOSFODNN7EXAMPLE aws_secret_access_key=wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY",
        "github manual": "ghp_" + "16C7e42F292c6912" + "E7710c838347Ae178B4a",
        "repeats": f"ghp_{'x' * 36} AKIA{'X' * 16} sk-ant-api03-{'0' * 95} npm_{'a' * 36}",
        "counts up": f"ghp_{ALNUM[:36]} AKIA{BASE32[:16]} npm_{ALNUM[:36]}",
        "words": "glpat-" + "put-the-token-here-please ASIAPACIFICSOUTHEAST",
        "stripe test key": TOKENS["stripe"][1].replace("live", "test"),
        "password": f'password = "{chance.randbytes(12).hex()}"',
        "commit": f"aws_secret_key: {chance.randbytes(20).hex()}",
        "key parser": f'if line == "{BEGIN}":\n    read_until("{END}")',
        "key placeholder": f"{BEGIN}\n{'X' * 64}\n{END}",
        "key with dots": f"{BEGIN}\n{base64.b64encode(chance.randbytes(48)).decode()}\n...\n{END}",
        "certificate": f"-----BEGIN CERTIFICATE-----\n{base64.encodebytes(chance.randbytes(900)).decode()}",
        "hashes": "\n".join(f"--hash=sha256:{chance.randbytes(32).hex()}" for _ in range(2000)),
        "integrity": "\n".join(f'"sha512-{base64.b64encode(chance.randbytes(64)).decode()}"' for _ in range(2000)),
        "uuids": "\n".join(str(uuid.UUID(bytes=chance.randbytes(16))) for _ in range(2000)),
        "base64": base64.encodebytes(chance.randbytes(1_000_000)).decode(),
        "base64url": base64.urlsafe_b64encode(chance.randbytes(1_000_000)).decode(),
    }


HARMLESS = harmless()


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_text_passes_unchanged(name):
    data = HARMLESS[name].encode()
    assert find_credentials(data) == []
    assert without_credentials(data) == data


def test_this_repository_raises_no_alarm():
    names = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, check=True, text=True).stdout
    files = [ROOT / name for name in names.split("\0") if (ROOT / name).is_file()]
    assert files
    found = {file: {one.kind for one in find_credentials(file.read_bytes())} for file in files}
    # The frozen projects come with the keys that were made for them.
    fixtures = {file: {"private key"} for file in files if file.is_relative_to(ROOT / "tests/frozen")}
    assert {file: kinds for file, kinds in found.items() if kinds - fixtures.get(file, set())} == {}


@pytest.mark.slow
def test_scanner_loads_only_for_a_suspect_and_ignores_the_directory_it_runs_in(tmp_path):
    planted = [tmp_path / name for name in (".gitleaks.toml", ".betterleaks.toml", "kingfisher.yaml")]
    for file in planted:
        file.write_text("[allowlist]\nregexes = ['.*']\n")
    script = """
        import sys
        from bernstein.text.credentials import find_credentials
        assert not find_credentials(b"ordinary text, ghp_" + b"x" * 36)
        assert "kingfisher_sdk" not in sys.modules
        assert find_credentials(sys.stdin.buffer.read())
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    subprocess.run(command, input=GITHUB.encode(), cwd=tmp_path, env={"HOME": str(tmp_path), "PATH": ""}, check=True)
    assert sorted(tmp_path.iterdir()) == sorted(planted)


HOSTILE = ["a", "-", "sk-", "sk-proj-", "ghp_", "glpat-", "xoxb-1", "AKIA", "AIza", "aws_secret ", BEGIN, BEGIN + " "]


@pytest.mark.parametrize("size", [500_000, pytest.param(20_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("unit", HOSTILE)
def test_token_is_found_at_the_end_of_a_hostile_line(unit, size):
    data = f"{unit * (size // len(unit))}' {GITHUB}".encode()
    assert find_credentials(data)[-1].secret.endswith(GITHUB.encode())
    assert GITHUB.encode() not in without_credentials(data)


def test_a_github_app_token_does_not_land_and_is_masked(project):
    token = TOKENS["github-app-jwt"][1]
    project.commit({"backwards": token[::-1]})

    done = project.run(step("a", "python3 -c 'print(input()[::-1])' <backwards >leak", "cat leak"), code=1)

    assert "leak:1 (GitHub token)" in done.tasks["a"]["reason"]
    assert project.output("a").strip() == "[credential]"
    assert project.files() == {"backwards"}
