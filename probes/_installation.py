"""Prints what the probe kit needs to know of this interpreter, without importing torch."""

import glob
import importlib.util
import json
import os
import re
import sys
from typing import Any, Dict, Optional


def describe() -> Dict[str, Any]:
    conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    venv = os.path.isfile(os.path.join(sys.prefix, "pyvenv.cfg"))
    packages = _packages()
    return {
        "python": "{}.{}".format(*sys.version_info),
        "executable": sys.executable,
        "root": sys.prefix,
        "base": sys.base_prefix,
        "kind": "venv" if venv else "conda" if conda else "system",
        "packages": packages,
        "build": _build(),
        "source": _source(packages.get("torch", "")),
    }


def _packages() -> Dict[str, str]:
    packages: Dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for entry in sorted(os.listdir(folder)):
            found = re.fullmatch(r"([\w.]+)-([^-]+)(-py[\d.]+)?\.(dist|egg)-info", entry)
            if found:
                packages.setdefault(re.sub(r"[_.]+", "-", found.group(1)).lower(), found.group(2))
    return packages


def _build() -> Dict[str, str]:
    """The strings in torch/version.py, such as `__version__` and `cuda`."""
    spec = importlib.util.find_spec("torch")
    path = os.path.join(os.path.dirname(spec.origin or "") if spec else "", "version.py")
    if spec is None or not os.path.isfile(path):
        return {}
    with open(path, encoding="utf-8") as file:
        return dict(re.findall(r"""(?m)^(\w+)[^=\n]*= *['"]([^'"]+)['"]""", file.read()))


def _source(version: str) -> Optional[str]:
    """None for somebody's own build."""
    for record in glob.glob(os.path.join(glob.escape(sys.prefix), "conda-meta", "pytorch-[0-9]*")):
        with open(record, encoding="utf-8") as file:
            return "conda-forge" if "conda-forge" in json.load(file).get("channel", "") else None
    if re.fullmatch(r"[\d.]+(\.post\d+)?\+(cpu|cu\d+)", version):
        return "pytorch"
    return "pypi" if re.fullmatch(r"[\d.]+(\.post\d+)?", version) else None


if __name__ == "__main__":
    print(json.dumps(describe()))
