"""Replays a GitHub workflow on this machine: its own `run:` steps, with stand-ins for actions.

Each job gets a fresh clone and an empty cache, so it sees only what the workflow hands it.
"""

import fnmatch
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from support.cli import COMMAND

_TOKEN = re.compile(r"'(?:[^']|'')*'|[A-Za-z_][\w-]*(?:\.[\w-]+)+|&&|\|\||!(?!=)")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=0"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def read_workflow(path):
    return YAML(typ="safe").load(path.read_text(encoding="utf-8"))


def evaluate(expression, context):
    def python(found):
        token = found[0]
        if token.startswith("'"):
            return repr(token[1:-1].replace("''", "'"))
        return _OPERATORS.get(token) or repr(context.get(token, ""))

    bare = expression.strip().removeprefix("${{").removesuffix("}}")
    code = " ".join(_TOKEN.sub(python, bare).splitlines())
    return eval(f"({code})", {"cancelled": lambda: False, "fromJSON": json.loads})


def expand(text, context):
    return re.sub(r"\$\{\{.*?\}\}", lambda found: str(evaluate(found[0], context)), str(text))


class Replay:
    """One run of the workflow. A job whose labels are not in `runners` is lost."""

    def __init__(self, workflow, remote, folder, runners, variables):
        self.workflow, self.remote, self.runners = read_workflow(workflow), remote, runners
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.context = {"github.event_name": "schedule", "github.run_attempt": "1"}
        self.context |= {f"vars.{name}": value for name, value in variables.items()}
        self.artifacts, self.results = {}, {}
        self.summary, self.log, self.pages = "", "", None
        tools = self.folder / "bin"
        tools.mkdir()
        # This checkout stands in for whatever pip would install.
        for name, line in {"torchproof": shlex.join(COMMAND), "python": "echo python"}.items():
            (tools / name).write_text(f'#!/bin/sh\nexec {line} "$@"\n')
            (tools / name).chmod(0o755)

    def run(self, *names):
        for name in names or self.workflow["jobs"]:
            result = self._job(name, self.workflow["jobs"][name])
            self.results[name] = self.context[f"needs.{name}.result"] = result
        return self

    def _job(self, name, job):
        needs = job.get("needs", [])
        needs = [needs] if isinstance(needs, str) else needs
        if not _is_due(job, all(self.results[need] == "success" for need in needs), self.context):
            return "skipped"
        variants = [{}]
        if "strategy" in job:
            entries = evaluate(job["strategy"]["matrix"]["job"], self.context)
            variants = [{f"matrix.job.{key}": value for key, value in e.items()} for e in entries]
        passed = [self._on_a_runner(name, job, self.context | variant) for variant in variants]
        return "success" if all(passed) else "failure"

    def _on_a_runner(self, name, job, context):
        if "strategy" in job and evaluate(job["runs-on"], context) not in self.runners:
            return False
        home, passed = Path(tempfile.mkdtemp(dir=self.folder)), True
        for step in job["steps"]:
            if not _is_due(step, passed, context):
                continue
            if "run" in step:
                passed &= self._shell(step, home, context)
            else:
                action = step["uses"].partition("@")[0].removeprefix("actions/").replace("-", "_")
                inputs = {k: expand(v, context) for k, v in step.get("with", {}).items()}
                getattr(self, f"_{action}")(home / "work", inputs, job["permissions"])
        for key, value in job.get("outputs", {}).items():
            self.context[f"needs.{name}.outputs.{key}"] = expand(value, context)
        return passed

    def _shell(self, step, home, context):
        output, summary = home / "output", home / "summary"
        output.write_text("")
        summary.write_text("")
        variables = {**self.workflow["env"], **step.get("env", {})}
        env = os.environ | {name: expand(value, context) for name, value in variables.items()}
        env |= {"GITHUB_OUTPUT": str(output), "GITHUB_STEP_SUMMARY": str(summary)}
        env |= {"PATH": f"{self.folder / 'bin'}{os.pathsep}{env['PATH']}"}
        env |= {"TORCHPROOF_CACHE": str(home / "cache")}
        argv = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(argv, cwd=home / "work", env=env, capture_output=True, timeout=900)
        self.log += f"$ {step['run']}\n{done.stdout.decode()}{done.stderr.decode()}"
        assert "bug in torchproof" not in self.log, self.log
        self.summary += summary.read_text(encoding="utf-8")
        for line in output.read_text(encoding="utf-8").splitlines():
            key, _, value = line.partition("=")
            context[f"steps.{step['id']}.outputs.{key}"] = value
        return done.returncode == 0

    def _checkout(self, work, inputs, permissions):
        depth = [] if inputs.get("fetch-depth") == "0" else ["--depth=1"]
        git(work.parent, "clone", "--quiet", *depth, self.remote.as_uri(), work.name)
        if inputs.get("persist-credentials") == "False" or permissions["contents"] != "write":
            git(work, "remote", "set-url", "origin", "no-credentials")

    def _setup_python(self, *_):
        pass

    def _upload_artifact(self, work, inputs, _):
        path, kept = work / inputs["path"], Path(tempfile.mkdtemp(dir=self.folder))
        if path.is_dir():
            shutil.copytree(path, kept, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
        elif path.exists():
            shutil.copy(path, kept)
        self.artifacts[inputs["name"]] = kept

    _upload_pages_artifact = _upload_artifact

    def _download_artifact(self, work, inputs, _):
        pattern = inputs.get("pattern")
        for name in fnmatch.filter(self.artifacts, pattern) if pattern else [inputs["name"]]:
            apart = name if pattern and inputs.get("merge-multiple") != "True" else ""
            shutil.copytree(self.artifacts[name], work / inputs["path"] / apart, dirs_exist_ok=True)

    def _deploy_pages(self, _, inputs, permissions):
        assert permissions == {"pages": "write", "id-token": "write"}
        self.pages = self.artifacts[inputs["artifact_name"]]


def _is_due(item, all_passed, context):
    """A condition with no status function holds only where all before it passed."""
    condition = item.get("if", "True")
    return (all_passed or "cancelled()" in condition) and evaluate(condition, context)
