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

UUID = "3c1f0a7e-52bd-4e19-9a6c-0d84b7e2f5a3"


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


@pytest.mark.parametrize("root", ["https://example.org", "https://example.org/repository"])
def test_a_token_that_reads_like_a_name_can_be_declared(monkeypatch, root):
    monkeypatch.setenv("TOKEN_EXAMPLE_ORG", "blue-horse")
    stored = without_credentials(learn(f"{root}/blue-horse/simple"))
    assert stored == root + "/${TOKEN_EXAMPLE_ORG}/simple"


@pytest.mark.parametrize("path", ["{}/repository/a", "{}/root/pypi/+simple", "repository/a/{}"])
def test_a_token_beside_a_known_layout_is_found(path):
    assert UUID not in without_credentials(learn(f"https://example.org/{path.format(UUID)}"))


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
        "http://mirror:8081/users/me@example.org/simple",
        "git+http://forge:8080/team/lib.git@release.next",
        "-i http://mirror:8081/simple  # ask me@example.org",
        "https://example.org/artifactory/api/pypi/thirdpartypackages/simple",
        "https://example.org/repository/machinelearningplatform/simple",
        "https://example.org/api/v4/projects/mygroup%2Fml4h2o/packages/pypi/simple",
        f"https://example.org/org/{UUID}/_packaging/{UUID}/pypi/simple",
        "https://example.org/jsmith12345/dev/+simple",
        "https://example.org/MLPlatform/pypiProxyRepo/PyTorchNightlyMirror",
        "https://example.org/pytorch3d-wheels/linux_ppc64le/gfx110X-dgpu/cu118torch2",
        "https://example.org/20240101T000000Z/2024-01-01T12:00:00Z/202401011200/1704067200",
        "https://example.org/commits/72d9c316d3f6ede485146fe5aabd4e61dbc59069/simple",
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


@pytest.mark.parametrize("password", ["2024'Qx7", "2024#Qx7", "2024 Qx7", "7/Qx7"])
def test_a_password_that_starts_with_digits_is_no_port(password):
    assert without_credentials(f"https://me:{password}@example.org/a") == "https://example.org/a"


def test_a_password_inside_a_hash_is_no_password():
    learn("https://me:12345678@example.org")
    assert hide_secrets("sha256:ab12345678cd, 12345678") == "sha256:ab12345678cd, ***"


def test_addresses_in_variables_are_known_without_being_used(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://me:Qx7'proxy@example.org:3128")
    monkeypatch.setenv("UV_INDEX", "a=https://example.org/a https://example.org/Zk9vQ2xT7mB2/b")
    assert hide_secrets("Qx7'proxy Zk9vQ2xT7mB2") == "*** ***"
