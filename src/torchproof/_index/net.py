"""HTTP with the user's proxies and certificates, retries with back-off, and an end to waiting."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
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
# A server that drips never trips those. A link that gives less than this in that time is of no
# use; the time is the longer, so that plain silence is retried.
STALL_SECONDS, _LEAST_BYTES = 70.0, 2**14
_POLL_SECONDS = 0.2
# To one host. A larger burst of lookups makes resolvers drop some, which costs five seconds.
_CONNECTIONS = 6
_WORTH_RETRYING = frozenset({408, 429, 500, 502, 503, 504, 520, 522, 524})
_REMEDY = "Check the network and your index, proxy and certificate settings, then retry."

# By all requests together, since they share the link and wait for each other's connections.
_received = 0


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


_stalls = Outages()  # by address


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
    with process.waiting_for(hide_secrets(url)):
        for pause in (*BACK_OFF_SECONDS, None):
            process.raise_if_cancelled()
            asked_to_wait = 0.0
            try:
                return _watched(url, read, headers)
            except _BusyError as error:
                cause, asked_to_wait = error.args
            except requests.RequestException as error:
                cause = _describe(error)
            if pause is None or asked_to_wait > LONGEST_RETRY_AFTER:
                break
            _sleep(max(pause, asked_to_wait))
    raise NetworkError(cause, where=hide_secrets(url), remedy=_REMEDY)


def raise_if_stalled(url: str) -> None:
    """For a download by another client, which shows no progress: try the start of it ourselves."""

    def read_start(response: requests.Response) -> None:
        left = _LEAST_BYTES
        for chunk in response.iter_content(_LEAST_BYTES):
            if (left := left - len(chunk)) <= 0:
                return

    with contextlib.suppress(RefusedError, _BusyError, requests.RequestException):
        _watched(url, read_start, None)


class _BusyError(Exception):
    """The cause, and the seconds that the server asked us to wait."""


def _watched(
    url: str, read: Callable[[requests.Response], Result], headers: Mapping[str, str] | None
) -> Result:
    """One attempt, on a thread that can be left behind: nothing interrupts a socket's read."""
    outcome, dropped = Future[Result](), threading.Event()

    def attempt() -> None:
        try:
            with _open(url, headers) as response:
                result = read(_metered(_accepted(url, response), dropped))
            outcome.set_result(result)
        except BaseException as error:
            outcome.set_exception(error)

    try:
        with _stalls.asking(url):
            threading.Thread(target=attempt, daemon=True).start()
            _wait_while_bytes_come(outcome, url)
        return outcome.result()
    finally:
        dropped.set()


def _wait_while_bytes_come(outcome: Future[Result], url: str) -> None:
    # Polls are counted, since the clock also runs while a job is suspended.
    mark, quiet_polls = _received, 0
    while not wait([outcome], _POLL_SECONDS).done:
        process.raise_if_cancelled()
        if _received - mark >= _LEAST_BYTES:
            mark, quiet_polls = _received, 0
        elif (quiet_polls := quiet_polls + 1) * _POLL_SECONDS > STALL_SECONDS:
            _session.cache_clear()  # the thread may keep its connection for ever
            cause = f"the server sent next to nothing for {STALL_SECONDS:g} seconds"
            raise NetworkError(cause, where=hide_secrets(url), remedy=_REMEDY)


def _accepted(url: str, response: requests.Response) -> requests.Response:
    if response.status_code in _WORTH_RETRYING:
        cause = f"the server kept answering {response.status_code}"
        raise _BusyError(cause, _retry_after(response))
    if not response.ok:
        raise RefusedError(url, response.status_code)
    return response


def _metered(response: requests.Response, dropped: threading.Event) -> requests.Response:
    """Its body is counted as it arrives; urllib3's own stream waits until a chunk is full."""

    def stream(size: int | None, decode_content: bool) -> Iterator[bytes]:
        global _received
        while chunk := response.raw.read1(size, decode_content=decode_content):
            if dropped.is_set():
                raise requests.exceptions.ChunkedEncodingError
            _received += len(chunk)
            yield chunk

    response.raw.stream = stream  # type: ignore[method-assign]
    return response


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
        time.sleep(min(left, _POLL_SECONDS))


def _describe(error: requests.RequestException) -> str:
    kinds = (
        (requests.exceptions.SSLError, "the server's certificate was not accepted"),
        (requests.exceptions.ProxyError, "the proxy could not be reached"),
        (requests.Timeout, "the server did not answer in time"),
        (requests.ConnectionError, "the server could not be reached"),
        (requests.exceptions.ChunkedEncodingError, "the reply was cut off"),
    )
    return next((text for kind, text in kinds if isinstance(error, kind)), hide_secrets(str(error)))
