import base64
import json
import shlex
import string
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchproof._system import redact
from torchproof._system.redact import hide_secrets, learn, with_tokens, without_credentials

# The markers show any part that is left. `%` is left out, since `%41` has to mean `A`.
ANY = st.text(string.ascii_letters + string.digits + "'\"@/#?: \\$&!<>;,=+[]{}()*é", max_size=12)
PASSWORDS = ANY.map(lambda middle: f"Qx7{middle}Zk9w!").filter(lambda text: "://" not in text)
PASSWORDS = PASSWORDS.filter(lambda text: "${" not in text)
SPELLINGS = st.sampled_from([str, quote, lambda text: quote(text, safe="")])
SERVERS = st.sampled_from(["example.org", "a.example.org:8443", "127.0.0.1:80", "mirror:81"])


def forget():
    redact._values.clear()
    redact._tokens.clear()


def leaks(text):
    return "Qx7" in text or "Zk9" in text


@given(PASSWORDS, SPELLINGS, SERVERS, st.sampled_from(["me", "me@example.org", "first.last"]))
def test_any_login_is_parsed_and_stays_usable(password, spelled, server, user):
    forget()
    address = f"https://{user}:{spelled(password)}@{server}/simple"
    assert without_credentials(address) == f"https://{server}/simple"
    usable = urlsplit(learn(address))
    assert (unquote(usable.username), unquote(usable.password)) == (user, password)
    assert usable.netloc.endswith(f"@{server}")


@given(PASSWORDS.filter(lambda text: " " not in text), SPELLINGS, SERVERS)
def test_an_unknown_login_is_hidden_in_running_text(password, spelled, server):
    forget()
    text = f"can't get 'https://me:{spelled(password)}@{server}/a', tell me@example.org"
    assert hide_secrets(text) == f"can't get 'https://***@{server}/a', tell me@example.org"


@given(PASSWORDS, SPELLINGS)
def test_a_known_password_is_hidden_however_it_is_printed(password, spelled):
    forget()
    learn(f"https://me:{spelled(password)}@example.org/simple")
    for printed in (str, repr, json.dumps, quote, shlex.quote, lambda p: str(p.encode())):
        assert not leaks(hide_secrets(f"login failed: {printed(password)}."))
    header = base64.b64encode(f"me:{password}".encode()).decode()
    assert hide_secrets(f"Basic {header}") == "Basic ***"


@given(st.randoms(use_true_random=True), st.sampled_from(["{}/simple", "t/{}/forge", "a/{}"]))
def test_a_token_in_a_path_is_stored_as_a_variable(random, path):
    forget()
    token = "".join(random.choices(string.ascii_letters + string.digits, k=random.randint(16, 40)))
    file = f"{learn('https://example.org/' + path.format(token))}/a-1.whl"
    stored = without_credentials(file)
    assert stored == file.replace(token, "${TOKEN_EXAMPLE_ORG}")
    assert with_tokens(stored) == file
    assert hide_secrets(f"{token} {file}") == f"{token} {file}".replace(token, "***")


def test_each_index_of_a_server_gets_its_own_token_back():
    files = [learn(f"https://example.org/{name}4x8Kq2Lm9Zr/{name}") + "/a.whl" for name in "ab"]
    stored = [without_credentials(file) for file in files]
    assert "4x8K" not in "".join(stored)
    assert [with_tokens(url) for url in stored] == files


def test_a_token_that_reads_like_a_name_can_be_declared(monkeypatch):
    monkeypatch.setenv("TOKEN_EXAMPLE_ORG", "blue-horse")
    stored = without_credentials(learn("https://example.org/blue-horse/simple"))
    assert stored == "https://example.org/${TOKEN_EXAMPLE_ORG}/simple"


@pytest.mark.parametrize(
    "address",
    [
        "https://example.org/artifactory/api/pypi/pypi-remote/simple",
        "https://example.org:8080/MyCompany/_packaging/DataScience@Release/pypi/simple",
        "http://mirror:8080/root/pypi/+simple/feed@Local",
        "https://example.org/whl/nightly/rocm6.2.4/torch_nightly.html",
        "https://example.org/wheels/py38_cu113_pyt1110/torch-2.1.0%2Bcu118.html",
        "https://example.org/api/v4/projects/12345678/manylinux2014_x86_64/tokenizers",
        "git+ssh://git@example.org:team/lib.git@v1.dev",
        "git+https://example.org/lib.git@release.next",
        "file://C:/Users/me@example.org/wheels",
    ],
)
def test_an_ordinary_address_is_left_alone(address):
    assert learn(address) == without_credentials(address) == hide_secrets(address) == address


@pytest.mark.parametrize(
    "password", ["a", "1", "torch", "simple", "password", "cu118", "2.5.1+cpu", "artifactory"]
)
def test_a_common_password_garbles_nothing(password):
    address = learn(f"https://me:{password}@example.org/artifactory/simple")
    text = "a password for torch==2.5.1+cpu at https://example.org/artifactory/simple/cu118"
    assert hide_secrets(text) == text
    assert hide_secrets(address) == "https://***@example.org/artifactory/simple"


def test_a_password_inside_a_hash_is_no_password():
    learn("https://me:12345678@example.org")
    assert hide_secrets("sha256:ab12345678cd, 12345678") == "sha256:ab12345678cd, ***"


def test_addresses_in_variables_are_known_without_being_used(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:Qx7'proxy@example.org:3128")
    monkeypatch.setenv("UV_INDEX", "a=https://example.org/a https://example.org/Zk9vQ2xT7mB2/b")
    assert hide_secrets("Qx7'proxy Zk9vQ2xT7mB2") == "*** ***"
