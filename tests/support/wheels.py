"""Tiny generated wheels."""

import base64
import hashlib
import io
import tarfile
import zipfile
from dataclasses import dataclass


@dataclass
class Wheel:
    name: str
    version: str
    filename: str
    content: bytes
    requires_python: str = ""

    @property
    def sha256(self):
        return hashlib.sha256(self.content).hexdigest()


def wheel(name, version, *, tag="py3-none-any", requires=(), files=None, requires_python=""):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Python: {requires_python}"] if requires_python else []
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    entries = {f"{module}/__init__.py": f"__version__ = {version!r}\n", **(files or {})}
    entries[f"{info}/METADATA"] = "\n".join(metadata) + "\n"
    entries[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    entries = {path: c.encode() if isinstance(c, str) else c for path, c in entries.items()}
    record = [f"{path},sha256={_record_hash(c)},{len(c)}" for path, c in entries.items()]
    entries[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in entries.items():
            archive.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)
    filename = f"{module}-{version}-{tag}.whl"
    return Wheel(name, version, filename, buffer.getvalue(), requires_python)


def torch_wheel(version, *, cuda=None, files=None, **options):
    """Looks like torch from outside. It computes nothing, so only users' probes pass on it."""
    facts = f"__version__ = {version!r}\ndebug = False\ncuda = {cuda!r}\n"
    return wheel("torch", version, files={"torch/version.py": facts, **(files or {})}, **options)


def sdist(name, version, source_file, metadata="2.2"):
    buffer = io.BytesIO()
    entries = {"PKG-INFO": f"Metadata-Version: {metadata}\nName: {name}\nVersion: {version}\n"}
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in {**entries, source_file: "", "setup.py": ""}.items():
            info = tarfile.TarInfo(f"{name}-{version}/{path}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return Wheel(name, version, f"{name}-{version}.tar.gz", buffer.getvalue())


def _record_hash(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
