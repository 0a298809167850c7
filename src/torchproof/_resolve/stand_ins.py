"""Wheels that hold only metadata. They tell a resolver of a package that it must not fetch."""

import hashlib
import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from torchproof._system.files import work_dir, write_atomic

_RESOLVED_FIELDS = re.compile(r"^(?:Requires-Dist|Requires-Python|Provides-Extra):.*", re.I | re.M)


def stand_in(name: str, version: str, metadata: str = "") -> str:
    """A requirement that names the stand-in."""
    return f"{name} @ {stand_in_wheel(name, version, metadata).as_uri()}"


def stand_in_wheel(
    name: str, version: str, metadata: str = "", modules: Mapping[str, str] = {}
) -> Path:
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    text = "\n".join([*fields, *map(str.strip, _RESOLVED_FIELDS.findall(metadata)), ""])
    stem = f"{name.replace('-', '_')}-{version}"
    digest = hashlib.sha256("".join([text, *modules.values()]).encode()).hexdigest()[:16]
    path = work_dir("stand-ins") / digest / f"{stem}-py3-none-any.whl"
    if not zipfile.is_zipfile(path):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for module, code in modules.items():
                archive.writestr(module, code)
            archive.writestr(f"{stem}.dist-info/METADATA", text)
            archive.writestr(
                f"{stem}.dist-info/WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            )
            archive.writestr(f"{stem}.dist-info/RECORD", "")
        write_atomic(path, buffer.getvalue(), durable=False)
    return path
