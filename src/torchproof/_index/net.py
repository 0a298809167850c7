"""HTTP with the user's proxies and certificates, and retries with back-off."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from torchproof import __version__
from torchproof._errors import NetworkError
from torchproof._index import settings
from torchproof._system import process
from torchproof._system.redact import hide_secrets

Result = TypeVar("Result")

BACK_OFF_SECONDS = (0.25, 0.5, 1.0, 2.0)
LONGEST_RETRY_AFTER = 120.0
_TIMEOUTS = (10, 60)  # to connect, and between bytes
# To one host. A larger burst of lookups makes resolvers drop some, which costs five seconds.
_CONNECTIONS = 6
_WORTH_RETRYING = frozenset({408, 429, 500, 502, 503, 504, 520, 522, 524})


class RefusedError(NetworkError):
    """The server answered, and said no."""

    def __init__(self, url: str, status: int) -> None:
        remedy = "Check the credentials for this index." if status in (401, 403) else ""
        super().__init__(f"the server answered {status}", where=hide_secrets(url), remedy=remedy)
        self.status = status


class Outages:
    """Stops asking a source after its first failure, since each costs seconds of retries."""

    def __init__(self) -> None:
        self.errors: dict[str, NetworkError] = {}

    @contextlib.contextmanager
    def asking(self, source: str) -> Iterator[None]:
        if source in self.errors:
            raise self.errors[source]
        try:
            yield
        except NetworkError as error:
            self.errors.setdefault(source, error)
            raise


@dataclass(frozen=True)
class Reply:
    url: str  # after redirects
    content_type: str
    body: bytes


def get(url: str, headers: Mapping[str, str] | None = None) -> Reply:
    def read(response: requests.Response) -> Reply:
        return Reply(response.url, response.headers.get("Content-Type", ""), response.content)

    return request(url, read, headers)


def request(
    url: str, read: Callable[[requests.Response], Result], headers: Mapping[str, str] | None = None
) -> Result:
    """GET `url` and give the response to `read`, which is called anew if the body is cut off."""
    cause = ""
    for pause in (*BACK_OFF_SECONDS, None):
        process.raise_if_cancelled()
        asked_to_wait = 0.0
        try:
            with _open(url, headers) as response:
                if response.ok:
                    return read(response)
                if response.status_code not in _WORTH_RETRYING:
                    raise RefusedError(url, response.status_code)
                cause = f"the server kept answering {response.status_code}"
                asked_to_wait = _retry_after(response)
        except requests.RequestException as error:
            cause = _describe(error)
        if pause is None or asked_to_wait > LONGEST_RETRY_AFTER:
            break
        _sleep(max(pause, asked_to_wait))
    raise NetworkError(
        cause,
        where=hide_secrets(url),
        remedy="Check the network and your index, proxy and certificate settings, then retry.",
    )


def _open(url: str, headers: Mapping[str, str] | None) -> requests.Response:
    session, connection = _session()
    parts = urlsplit(url)
    trusted = {parts.hostname, parts.netloc.rpartition("@")[2]} & set(connection.trusted_hosts)
    return session.get(
        url,
        headers=headers,
        stream=True,
        timeout=_TIMEOUTS,
        verify=False if trusted else connection.ca_bundle or True,
        cert=connection.client_cert,
        proxies=dict.fromkeys(("http", "https"), connection.proxy) if connection.proxy else None,
    )


@functools.cache
def _session() -> tuple[requests.Session, settings.Connection]:
    session = requests.Session()
    session.headers["User-Agent"] = f"torchproof/{__version__}"
    for scheme in ("http://", "https://"):
        session.mount(
            scheme, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS, pool_block=True)
        )
    return session, settings.connection()


def _retry_after(response: requests.Response) -> float:
    with contextlib.suppress(InvalidHeader):
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0.0


def _sleep(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        process.raise_if_cancelled()
        time.sleep(min(left, 0.2))


def _describe(error: requests.RequestException) -> str:
    kinds = (
        (requests.exceptions.SSLError, "the server's certificate was not accepted"),
        (requests.exceptions.ProxyError, "the proxy could not be reached"),
        (requests.Timeout, "the server did not answer in time"),
        (requests.ConnectionError, "the server could not be reached"),
        (requests.exceptions.ChunkedEncodingError, "the reply was cut off"),
    )
    return next((text for kind, text in kinds if isinstance(error, kind)), hide_secrets(str(error)))
