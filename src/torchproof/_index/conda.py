"""Finds conda-forge by the user's settings, and reads it through py-rattler.

py-rattler is imported on use, since most commands never need it.
"""

import asyncio
import contextlib
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from torchproof._errors import NetworkError
from torchproof._index import private, settings
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin
from torchproof._model.variant import CPU, variant_of_cuda
from torchproof._system import process
from torchproof._system.files import decode_text
from torchproof._system.redact import hide_secrets, learn, without_credentials

if TYPE_CHECKING:
    import rattler

if TYPE_CHECKING:
    from rattler import RepoDataRecord


Result = TypeVar("Result")

CONDA_FORGE = "conda-forge"
PATIENT_POLLS = 100

# conda-forge has the first; older and private builds name one of the others.
CUDA_RUNTIMES = ("cuda-version", "cudatoolkit", "pytorch-cuda")


def channel_url(mirrors: Mirrors, name: str = CONDA_FORGE) -> str:
    """Where a channel is, with no final slash. It may hold credentials: never store it."""
    if name == CONDA_FORGE and mirrors.conda_forge:
        return _as_url(mirrors.conda_forge)
    chosen = _conda_settings()
    for key in ("mirrored_channels", "custom_multichannels"):
        if isinstance(urls := _entry(chosen, key, name), list) and "://" in str(urls[:1]):
            return _as_url(urls[0])
    if base := _entry(chosen, "custom_channels", name) or chosen.get("channel_alias"):
        return f"{_as_url(base)}/{name}"
    listed = chosen.get("channels")
    for channel in map(str, listed if isinstance(listed, list) else ()):
        if "://" in channel and channel.rstrip("/").endswith(f"/{name}"):
            return _as_url(channel)

    from rattler import Channel

    return Channel(name).base_url.rstrip("/")


def gateway(*urls: str) -> "rattler.Gateway":
    """Reads channels with the user's certificates and proxies, and caches their listings.

    Pass the channels' addresses: py-rattler writes them into its cache, credentials and all.
    """
    from rattler import Client, Config, Gateway

    chosen, connection = _conda_settings(), settings.connection()
    verify = chosen.get("ssl_verify", True)
    own_bundle = verify if isinstance(verify, str) and os.path.isfile(verify) else None
    if bundle := own_bundle or connection.ca_bundle:
        os.environ.setdefault("SSL_CERT_FILE", bundle)  # py-rattler takes it no other way
    lines = [f"tls-no-verify = {json.dumps(str(verify).lower() == 'false')}", "[proxy-config]"]
    for scheme in ("http", "https"):
        if proxy := _entry(chosen, "proxy_servers", scheme) or connection.proxy:
            lines.append(f"{scheme} = {json.dumps(proxy)}")
    client = Client.from_config(Config.from_toml("\n".join(lines)))
    secret = private.has_token(urls) or any(without_credentials(url) != url for url in urls)
    return Gateway(private.cache_for("repodata", secret), client=client)


def learn_users_secrets() -> None:
    # Call it before handling text that others wrote, which may quote any of the user's secrets.
    settings.learn_secrets()
    private.learn_settings(_conda_settings())
    private.learn_netrc()


def wait(start: Callable[[], Awaitable[Result]], channel: str = "") -> Result:
    """Run one py-rattler call to its end, from any thread. Ctrl-C or a stalled channel stops it."""

    async def watched() -> Result:
        task, polls = asyncio.ensure_future(start()), 0
        while not task.done():
            process.raise_if_cancelled()
            if (polls := polls + 1) == PATIENT_POLLS and channel.startswith("http"):
                from torchproof._index import net  # slow to import

                net.raise_if_stalled(f"{channel}/noarch/repodata.json")
            await asyncio.wait([task], timeout=0.2)
        return task.result()

    with process.waiting_for(hide_secrets(channel) or "py-rattler"):
        return asyncio.run(watched())


def query(url: str, subdirs: list[str], specs: list[str]) -> "list[rattler.RepoDataRecord]":
    """The channel's packages that match, without their dependencies."""
    from rattler import Channel, Subdir
    from rattler.exceptions import GatewayError

    platforms = [Subdir(subdir) for subdir in subdirs]
    try:
        found = wait(
            lambda: gateway(url).query([Channel(url)], platforms, specs, recursive=False), url
        )
    except GatewayError as error:
        raise unreachable(url, error) from None
    return [record for records in found for record in records]


def unreachable(url: str, error: Exception) -> NetworkError:
    return NetworkError(
        f"the channel could not be read: {hide_secrets(' '.join(str(error).split()))}",
        where=hide_secrets(url),
        remedy="Check the network and your channel, proxy and certificate settings, then retry.",
    )


def _as_url(location: object) -> str:
    text = os.path.expandvars(str(location))  # conda expands these, for tokens
    if "://" in text:
        return learn(text).rstrip("/")
    return Path(os.path.expanduser(text)).absolute().as_uri()  # Path's raises on an unknown user


def _entry(chosen: dict[str, Any], key: str, name: str) -> Any:
    table = chosen.get(key)
    return table.get(name) if isinstance(table, dict) else None


def _conda_settings() -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for path in filter(os.path.isfile, _settings_files()):
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        with contextlib.suppress(OSError, YAMLError):
            content = YAML(typ="safe").load(decode_text(path.read_bytes()))
            merged |= content if isinstance(content, dict) else {}
    for prefix in ("CONDA", "MAMBA"):
        for key in ("channel_alias", "ssl_verify"):
            if value := os.environ.get(f"{prefix}_{key.upper()}"):
                merged[key] = value
        if channels := os.environ.get(f"{prefix}_CHANNELS"):
            merged["channels"] = [channel.strip() for channel in channels.split(",")]
    return merged


def _settings_files() -> list[Path]:
    """In conda's and mamba's order, in which later files win."""
    home, env = Path.home(), os.environ
    shared = (
        ["C:/ProgramData/conda"] if sys.platform == "win32" else ["/etc/conda", "/var/lib/conda"]
    )
    roots = [env.get("CONDA_ROOT"), env.get("MAMBA_ROOT_PREFIX")]
    personal = [Path(env.get("XDG_CONFIG_HOME") or home / ".config", "conda"), home / ".conda"]

    def inside(*folders: str | Path | None) -> list[Path]:
        names = (".condarc", "condarc", ".mambarc")
        return [
            path
            for folder in map(Path, filter(None, folders))
            for path in (*(folder / name for name in names), *sorted(folder.glob("condarc.d/*")))
        ]

    return [
        *inside(*shared, *roots, *personal),
        home / ".condarc",
        home / ".mambarc",
        *inside(env.get("CONDA_PREFIX")),
        *(Path(env[name]) for name in ("CONDARC", "MAMBARC") if env.get(name)),
    ]


def pin_of(record: "RepoDataRecord") -> CondaPin:
    subdir = record.url.rsplit("/", 2)[1]  # the record's own field is wrong in some old packages
    return CondaPin(CONDA_FORGE, subdir, record.file_name, (record.sha256 or b"").hex())


def public_url(url: str) -> str:
    """The URL with no password, and without the `/t/TOKEN` that conda puts before a channel."""
    return re.sub(r"(://[^/]+)/t/[^/]+", r"\1", without_credentials(url))


def variant_of(record: "RepoDataRecord") -> str:
    """The variant of a build of pytorch or libtorch."""
    if found := re.search(r"cuda(\d+)\.?(\d)(?![\d.])", str(record.build)):
        return f"cu{found[1]}{found[2]}"
    if cuda := _lowest_version(record, CUDA_RUNTIMES):
        return str(variant_of_cuda(cuda))
    found = re.search(r"rocm[\d.]*|xpu", str(record.build))
    return found[0] if found else str(CPU)


def python_of(record: "RepoDataRecord") -> str | None:
    """The Python that a package was built for; None for PyPy and free-threaded builds."""
    if any(re.match(r"python_abi .*(pypy|_cp\d+t)", wanted) for wanted in record.depends):
        return None
    return _lowest_version(record, ("python_abi", "python"))


def _lowest_version(record: "RepoDataRecord", names: tuple[str, ...]) -> str | None:
    for name in names:
        for wanted in record.depends:
            if found := re.match(rf"{name}(?: +|(?=[>=]))[>=]*(\d+\.\d+)", wanted):
                return found[1]
    return None
