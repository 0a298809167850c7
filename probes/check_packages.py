"""Imports each package that was asked for in its own process, and what the project takes from it.

    check_packages.py [PACKAGE...]

Under torchproof the list is in the file that TORCHPROOF_GIVEN names. With no list, it checks each
installed package that no other requires.
"""

import faulthandler
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Dict, Iterator, List, Tuple

import _importer
from _distributions import Installed, canonical
from _harness import OutcomeError, Report, describe, own_work

Question = Dict[str, Any]  # module, name, weight, and a package or a place in the project
Answer = Dict[str, Any]  # as `_importer` writes it; empty where all went well

_AT_ONCE = 4  # each may load torch or TensorFlow
_SECONDS_EACH = 600
_MOST_KEPT = 20
_HOMES = ("HOME", "USERPROFILE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NUMBA_CACHE_DIR")
# Packages use these without declaring them, and not because they are optional.
_TAKEN_FOR_GRANTED = ("pkg_resources", "setuptools", "distutils", "pip", "packaging", "six")
_GPU = (
    r"libcuda\.so|libnvidia-|nvcuda\.dll|libamdhip|NVML"
    r"|[Nn]o (NVIDIA driver|CUDA GPUs|CUDA-capable)"
    r"|CUDA driver|0 active drivers|not compiled with CUDA|(GPU|CUDA) is (required|not available)"
    r"|(requires|needs) (a |an )?(NVIDIA |CUDA )?(GPU|CUDA)\b(?![ \d]*\d)"
)
# What the host has to supply, whatever is locked.
_NEEDS = {
    "a display": r"lib(GLU?|EGL|OpenGL|OSMesa|X\w+|xcb[\w-]*|SM|ICE|glib-2\.0|gthread-2\.0)\.so"
    r"|\bDISPLAY\b|(?i:connect to (the )?(display|X server)|no display|X connection)"
    r"|Library .GLU?. not found|load (Open|E)GL",
    "a system library": r"(?i:(sndfile|portaudio|ffmpeg|sox|espeak|magickwand|zbar|cairo)\b.{0,40}"
    r"(not (be )?found|not installed|cannot open))|libav(util|codec)|cannot load (MPI )?library",
    "the CUDA toolkit": r"CUDA_HOME|No such file or directory: '[^']*nvcc'",
    "a part of Python that this one lacks": r"No module named '(_?tkinter|_bz2|_lzma|_sqlite3"
    r"|_ctypes|_curses|_ssl)'",
    "the network": _importer.OFFLINE,
}
# The same, for what isn't built against torch: that must find its libraries in the lock.
_APART_FROM_TORCH = {
    "the system's CUDA": r"lib(cu(?!da\.)|nv(?!idia)|nccl)\w*\.so[.\d]*(?=: cannot open)",
    "something of the system's": r"(?i)[\w']+ (C|shared) library(?=.{0,20}not (be )?found)"
    r"|(?<=to find )\S+ (C|shared) library|(?<=not find )\S+ (C|shared) library",
}
_LOST_NAME = re.compile(r"ImportError: cannot import name|AttributeError: module ")


def check(given: Dict[str, Any], report: Report) -> str:
    report.step("read what is installed")
    installed = Installed()
    groups = _groups(given, installed)
    report.step("import each package")
    home = tempfile.mkdtemp()
    with ThreadPoolExecutor(_cores()) as pool:
        answered = list(pool.map(lambda group: _ask(group, home), groups))
    shutil.rmtree(home, ignore_errors=True)
    failures: List[Dict[str, Any]] = []
    unchecked = dict.fromkeys(f"{file} can't be parsed" for file in given.get("unread", [])[:5])
    excused: Dict[str, Dict[str, Any]] = {}
    doubts: Dict[str, str] = {}
    for pairs in answered:
        failed = False
        for question, answer in (pair for pair in pairs if pair[1]):
            need = _need(answer)
            subject = question.get("package") or question["module"].partition(".")[0]
            if need:
                told = f"{next(iter(installed.owners(subject)), subject)} needs {need}"
                unchecked[told] = None
                excused.setdefault(told, dict(_failure(question, answer, installed), told=told))
            elif not _counts(question, answer, installed, given.get("fixed", ())):
                doubts.setdefault(answer["error"], _told(question, answer))
            elif not failed:
                failed = True
                print(answer["traceback"], flush=True)
                failures.append(_failure(question, answer, installed))
    report.details.update(
        checked=len(groups),
        failures=failures,
        unchecked=list(unchecked),
        excused=list(excused.values()),
        doubts=list(doubts.values())[:_MOST_KEPT],
    )
    if failures:
        raise OutcomeError("fail", "; ".join(failure["told"] for failure in failures))
    if not groups:
        raise OutcomeError("skipped", "no package was asked for")
    remarks = {"not checked here": list(unchecked), "not counted": list(doubts.values())}
    return ". ".join(f"{key}: {'; '.join(remarks[key])}" for key in remarks if remarks[key])


def _groups(given: Dict[str, Any], installed: Installed) -> List[List[Question]]:
    """The questions for each process."""
    groups: Dict[str, List[Question]] = {}
    for name in given["packages"] if "packages" in given else installed.outermost():
        found = installed.by_name.get(name)
        if found:  # a conda package may hold no Python
            scripts = list(filter(installed.owners, found.scripts))
            for weight, modules in (("needed", found.modules), ("script", scripts)):
                for module in modules:
                    question = {"package": name, "module": module, "name": "", "weight": weight}
                    groups.setdefault(name, []).append(question)
    for use in given.get("uses", ()):
        owners = installed.owners(use["name"] or use["module"])
        groups.setdefault(owners[0] if owners else use["module"].partition(".")[0], []).append(use)
    return list(groups.values())


def _cores() -> int:
    allowed = getattr(os, "sched_getaffinity", None)
    return min(len(allowed(0)) if allowed else os.cpu_count() or 1, _AT_ONCE)


def _ask(questions: List[Question], home: str) -> List[Tuple[Question, Answer]]:
    with own_work("starting an import"):
        folder = tempfile.mkdtemp(dir=home)
        asked, answered, printed = (os.path.join(folder, name) for name in ("q", "a", "output"))
        with open(asked, "w") as file, open(answered, "w"):
            json.dump([(q["module"], q["name"], q["weight"] == "script") for q in questions], file)
        with open(printed, "wb") as output:
            child = subprocess.Popen(
                [sys.executable, os.path.abspath(_importer.__file__), asked, answered],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=folder,
                env=_variables(home),
            )
    try:
        ending = f"died with exit code {child.wait(_SECONDS_EACH)}"
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
        ending = f"was still importing after {_SECONDS_EACH} s"
    with open(answered) as file, open(printed, encoding="utf-8", errors="replace") as said:
        answers = [json.loads(line) for line in file if line.endswith("\n")]
        if len(answers) == len(questions):
            return list(zip(questions, answers))
        last = f"{said.read()[-3000:]}\nthe process {ending}"
    ended = {"error": f"the process {ending}", "traceback": last, "missing": "", "exited": False}
    pairs = list(zip(questions, [*answers, dict(ended, modules=[], died=True)]))
    module = pairs[-1][0]["module"] + "."
    rest = [q for q in questions[len(pairs) :] if not (q["module"] + ".").startswith(module)]
    return pairs + (_ask(rest, home) if rest and pairs[-1][0]["weight"] != "needed" else [])


def _variables(home: str) -> Dict[str, str]:
    """Imports write settings and caches, and a few install what they lack. None of it may last."""
    variables = dict(os.environ, PYTHONUSERBASE=site.getuserbase(), PYTHONFAULTHANDLER="1")
    variables.update(dict.fromkeys(_HOMES, home), GIT_ALLOW_PROTOCOL="file")
    variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS="", UV_OFFLINE="1", MPLBACKEND="Agg")
    return {name: value for name, value in variables.items() if not name.lower().endswith("_proxy")}


def _need(answer: Answer) -> str:
    """What this host lacks for the import, if that is why it failed."""
    # Not the lines of code, which may name anything.
    said = "\n".join(line for line in answer["traceback"].split("\n") if not line.startswith(" "))
    has_gpu = int(os.environ.get("TORCHPROOF_GPUS") or os.path.exists("/dev/nvidiactl"))
    needs = _NEEDS if has_gpu else {"a GPU": _GPU, **_NEEDS}
    if answer.get("died"):  # Qt aborts. Other libraries warn of a missing GPU, and go on.
        needs = {"a display": _NEEDS["a display"]}
    elif _LOST_NAME.match(answer["error"]):  # no host supplies a name
        return ""
    elif not answer["with_torch"]:
        needs = {**needs, **_APART_FROM_TORCH}
    for need, pattern in needs.items():
        found = re.search(pattern, said)
        if found:
            return f"{need} ({found.group()})" if "lib" in found.group() else need
    return ""


def _counts(question: Question, answer: Answer, installed: Installed, fixed: List[str]) -> bool:
    """Whether the lock is at fault, and not code that may never run."""
    weight, missing = question["weight"], answer["missing"]
    if answer["error"].endswith(("exit code -9", "exit code -15")):
        return True  # for torchproof to see that the host stopped it
    absent = missing and not installed.owners(missing) and missing not in _TAKEN_FOR_GRANTED
    if weight == "script":
        is_gone = (question["module"] + ".").startswith(missing + ".")
        # A tool that needs what its package never asked for is an optional part of it.
        return not (answer["exited"] or is_gone or absent)
    owners = installed.owners(question["name"] or question["module"])
    if weight == "used":
        # Where all that had a part in it is as its author had it, that line must never run.
        others = {name for module in answer["modules"] for name in installed.owners(module)}
        is_as_it_was = set(owners).intersection(fixed) and others <= {*owners, *fixed}
        return not (absent or is_as_it_was)
    if weight == "if-installed":
        return bool(owners) or missing in _TAKEN_FOR_GRANTED
    return bool(weight == "needed")


def _told(question: Question, answer: Answer) -> str:
    lines = [line.strip() for line in answer["error"].split("\n") if line.strip()]
    error = " ".join(lines[:2] if lines[0].endswith(":") else lines[:1])
    error = re.sub(r" \((/|\w:\\|unknown location)[^()]*\)", "", error)[:240]
    if "place" in question:
        return f"{question['place']} needs {question['name'] or question['module']}: {error}"
    return f"import {question['module']}: {error}"


def _failure(question: Question, answer: Answer, installed: Installed) -> Dict[str, Any]:
    def involved() -> Iterator[str]:
        """The packages that had a part in it, the nearest to the error first."""
        words = map(canonical, re.findall(r"[A-Za-z][\w-]+", answer["error"].partition(":")[2]))
        yield from (name for module in answer["modules"] for name in installed.owners(module))
        yield from installed.owners(question["name"] or question["module"])
        yield from (word for word in words if word in installed.by_name)

    return {
        "told": _told(question, answer),
        "package": question.get("package", ""),
        "place": question.get("place", ""),
        "module": question["module"],
        "missing": answer["missing"],
        "involved": list(dict.fromkeys(involved())),
    }


def _given() -> Dict[str, Any]:
    if "TORCHPROOF_GIVEN" in os.environ:
        with own_work("reading the list"), open(os.environ["TORCHPROOF_GIVEN"], "rb") as file:
            return dict(json.load(file))
    names = [canonical(name) for name in sys.argv[1:]]
    unknown = sorted(set(names) - set(Installed().by_name)) if names else []
    if unknown:
        raise OutcomeError("fail", f"not installed: {', '.join(unknown)}")
    return {"packages": names} if names else {}


def main() -> None:
    """Not the harness's, which needs torch to import. Here torch is one package among others."""
    faulthandler.enable()
    path = os.environ.pop("TORCHPROOF_RESULT", None)
    report = Report(path)
    try:
        outcome, reason = "pass", check(_given(), report)
    except OutcomeError as error:
        outcome, reason = error.outcome, error.reason
    except Exception as error:  # no package's code runs in this process
        traceback.print_exc()
        outcome, reason = "error", f"{report.current}: {describe(error)}"
    report.write(outcome=outcome, reason=reason)
    if path is None:
        result = {"outcome": outcome, "reason": reason, "details": report.details}
        print(json.dumps(result, indent=2))
    sys.exit({"fail": 1, "error": 3}.get(outcome, 0))


if __name__ == "__main__":
    main()
