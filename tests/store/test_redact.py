import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loopbreak.store.redact import _LABELLED, KEY_SHAPE, brief, find_secrets, head, redact, tail

BODY = "Zq81xK0fT3mWv7Lp2Yd9Rb4Nc6Hs5Ja0"


@pytest.mark.parametrize(
    "text",
    [
        f"sk-{BODY}",
        f"use sk-ant-api03-{BODY}.",
        f'{{"command": "ls\\nsk-proj-{BODY}"}}',
        f"AIza{BODY}",
        f"ghp_{BODY}",
        f"Authorization: Bearer {BODY}",
        f"export AZURE_OPENAI_API_KEY={BODY}",
        f'{{\\"api-key\\": \\"{BODY}\\"}}',
        f"serve --api-key {BODY}",
        f"postgres://app:{BODY}@db/main",
        f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{BODY}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END",
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'b3Bl' * 900}\n{BODY}",
        f'{{"out": "1→-----BEGIN PRIVATE KEY-----\\n2→{BODY}\\n"}}',
        f"https://{BODY}@git.example/repo",
        f"https://maps.example/api?q=1&key={BODY}",
        f"AccountName=a;AccountKey={BODY};",
    ],
)
def test_credentials_are_masked(text):
    assert BODY[4:12] not in redact(text)
    assert "[redacted]" in redact(text)


@pytest.mark.parametrize("password", ["hunter2", "c0rrect!h@rse#", "пароль123"])
@pytest.mark.parametrize(
    "form",
    [
        "DB_PASSWORD=%s",
        "password: %s",
        '{"password": "%s"}',
        '{\\"passwd\\": \\"%s\\"}',
        "My password is %s now",
        "Server=db;Uid=app;Pwd=%s;",
        "redis://:%s@cache:6379",
        "curl -s -u admin:%s http://db",
        "mysql -u root -p%s shop",
        "login --password %s",
    ],
)
def test_passwords_are_masked(form, password):
    masked = redact(form % password)
    assert masked.replace("[redacted]", "*" * 10) == form % ("*" * len(password))


@pytest.mark.parametrize(
    "text",
    [
        "def login(password: str) -> None:",
        'password = os.environ["PASSWORD"]',
        "PASSWORD=${DB_PASSWORD}",
        "The password is wrong.",
        "task-runner-configuration-file and disk-usage-report-2024-01",
        "token = tokenizer.next_token()",
        "max_tokens: 100000000",
        "commit 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
        "http://localhost:8080/a@b",
        "hf_hub_download_with_retries(npm_package_version_string)",
    ],
)
def test_ordinary_text_is_kept(text):
    assert redact(text) == text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["sk-", BODY, "token=", " ", "\ud800", "😀", "://a:", "@", "own-secret"])))
def test_offsets_hold_and_the_result_is_valid_text(parts):
    text = "".join(parts)
    masked = redact(text, ["own-secret"])
    assert len(masked.encode().decode()) == len(text)
    assert "own-secret" not in masked


def test_no_cut_leaves_a_piece_of_a_key():
    text = f"the key is sk-{BODY} and so on"
    for size in range(1, len(text)):
        for piece in (redact(head(text, size)), redact(tail(text, size)), brief(text, size)):
            assert len(piece) <= size
            assert not any(BODY[at : at + 3] in piece for at in range(len(BODY) - 2))


LABELS = ["api_key=", "Access-Key: ", "accountKey=", "secret:", "TOKEN=", "Bearer ", "Authorization: Basic "]
LABELS += [
    "--token ",
    "--api-key ",
    "?key=",
    "&sig=",
    "https://me:",
    "password is ",
    "DB_PASS=",
    ";Pwd=",
    "_pwd=",
]
LABELS += ["--password ", "curl -u me:", "mysql -p", "sk-", "hf_", "AKIA", "AIza", "ya29.", "eyJabcdefgh.eyJ"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from([*LABELS, BODY, BODY.upper()[:16], BODY[:16], " ", "@", '"', "\\n", "é", "\ud800"])
    )
)
@example([each for label in LABELS for each in (label, BODY.upper(), "@ ")])
def test_the_short_cuts_find_all_that_a_whole_search_does(parts):
    text = "".join(parts)
    labelled = [match.span(match.lastindex or 0) for match in _LABELLED.finditer(text.lower())]
    assert list(find_secrets(text)) == [match.span() for match in KEY_SHAPE.finditer(text)] + labelled
