"""Runs uv with torchproof's cache and the user's connection settings, and nothing else."""

import os
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from torchproof._index import settings
from torchproof._system import process
from torchproof._system.files import work_dir

# Other UV_* variables change what is resolved or where it goes, so a lock would not be repeatable.
_KEPT = ("UV_HTTP_", "UV_CONCURRENT_", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_KEYRING_PROVIDER")
_DROPPED = ("UV_", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "FORCE_COLOR")

# Before Python 3.12 the first call fills a table in place, and a second thread, looking for uv
# meanwhile, reads it half empty. So it is filled here, before any thread starts.
sysconfig.get_config_vars()


def run_uv(
    arguments: Sequence[str | Path],
    *,
    indexes: Sequence[str] = (),
    cwd: Path | None = None,
    variables: dict[str, str] | None = None,
) -> process.Finished:
    """`indexes` are in order of priority. They go by variable, since arguments are public."""
    env = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not name.startswith(_DROPPED)
    }
    env |= {"UV_CACHE_DIR": str(work_dir("uv")), "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
    env |= {"UV_NO_CONFIG": "1", "UV_NO_PROGRESS": "1", "UV_NO_WRAP": "1"}
    if indexes:
        env["UV_DEFAULT_INDEX"] = indexes[-1]
    if indexes[:-1]:
        env["UV_INDEX"] = " ".join(indexes[:-1])
    connection = settings.connection()
    optional = {
        "SSL_CERT_FILE": connection.ca_bundle,
        "SSL_CLIENT_CERT": connection.client_cert,
        "HTTP_PROXY": connection.proxy,
        "HTTPS_PROXY": connection.proxy,
        "UV_INSECURE_HOST": " ".join(connection.trusted_hosts),
    }
    env |= {name: value for name, value in optional.items() if value}
    return process.run([find_uv_bin(), *arguments], env=env | (variables or {}), cwd=cwd)
