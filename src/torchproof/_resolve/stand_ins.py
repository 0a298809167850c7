"""Wheels that hold only metadata, to tell a resolver exactly what a chosen file needs.

A resolver reads one wheel of a version and trusts it for all, and torch's wheels differ.
A stand-in also spares it the download.
"""

import hashlib
import io
import re
import zipfile

from torchproof._system.files import work_dir, write_atomic

_RESOLVED_FIELDS = re.compile(r"^(?:Requires-Dist|Requires-Python|Provides-Extra):.*", re.I | re.M)


def stand_in(name: str, version: str, metadata: str = "") -> str:
    """A requirement that names the stand-in."""
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    text = "\n".join([*fields, *map(str.strip, _RESOLVED_FIELDS.findall(metadata)), ""])
    stem = f"{name.replace('-', '_')}-{version}"
    folder = work_dir("stand-ins") / hashlib.sha256(text.encode()).hexdigest()[:16]
    path = folder / f"{stem}-py3-none-any.whl"
    if not zipfile.is_zipfile(path):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(f"{stem}.dist-info/METADATA", text)
            archive.writestr(
                f"{stem}.dist-info/WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            )
            archive.writestr(f"{stem}.dist-info/RECORD", "")
        write_atomic(path, buffer.getvalue(), durable=False)
    return f"{name} @ {path.as_uri()}"
