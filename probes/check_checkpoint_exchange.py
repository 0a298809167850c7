"""Saves this environment's checkpoints for others, and loads the ones that they saved."""

import argparse
import functools
import json
import os
import tempfile
import zipfile
from typing import Any, Dict, List, Optional, Tuple

import _checkpoints as checkpoints
from _harness import (
    OutcomeError,
    Report,
    describe,
    dotted,
    main,
    own_work,
    release,
    require,
    skip_unless,
)

# One archive, so that one rename replaces it all, and a checksum tells damage from torch's faults.
ARCHIVE = "checkpoints.zip"
ERROR_CHARACTERS = 90
OK, NEEDS_TRUST = "ok", "loads only with weights_only=False"


def check(torch: Any, report: Report, folder: Optional[str], writer: str, peers: List[str]) -> str:
    if folder is None:
        raise OutcomeError("skipped", "no other cells to exchange with")
    report.step("save")
    _publish(_save(torch), folder, writer)
    loaded = report.details["loaded"] = {}
    faults, too_new = [], set()
    for peer in peers:
        archive = os.path.join(folder, peer, ARCHIVE)
        if peer == writer or not os.path.exists(archive):
            continue
        report.step(f"load the files of {peer}")
        manifest = _unpack(archive, peer)
        theirs = manifest["torch"]
        loaded[peer] = {"torch": theirs, "formats": {}}
        for form in checkpoints.saving_options(torch):
            result, wrong_values = _load(torch, form, manifest["samples"])
            loaded[peer]["formats"][form] = result
            if result in (OK, NEEDS_TRUST):
                continue
            if release(theirs) > release(torch.__version__) and not wrong_values:
                too_new.add(release(theirs))
            else:
                faults.append(f"the {form} format of torch {theirs}: {result}")
    require(not faults, "; ".join(faults))
    skip_unless(loaded, "no other cell has saved its files yet")
    return f"some files are too new for it, from torch {dotted(min(too_new))} on" if too_new else ""


def _save(torch: Any) -> str:
    module, optimizer = checkpoints.new_training(torch)
    checkpoints.take_step(torch, module, optimizer)
    samples = {
        "tensors": {
            **checkpoints.edge_values(torch, checkpoints.COMMON_DTYPES),
            **checkpoints.views(torch),
        },
        "state_dict": module.state_dict(),
        "parameters": dict(module.named_parameters()),
        "optimizer": optimizer.state_dict(),
    }
    manifest = {
        "torch": dotted(release(torch.__version__)),
        "samples": [
            [name, checkpoints.fingerprint(torch, sample)] for name, sample in samples.items()
        ],
    }
    with zipfile.ZipFile(ARCHIVE, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        for form, options in checkpoints.saving_options(torch).items():
            for name, sample in samples.items():
                torch.save(sample, f"{name}-{form}.pt", **options)
                archive.write(f"{name}-{form}.pt")
    return ARCHIVE


def _publish(archive: str, folder: str, writer: str) -> None:
    with own_work("storing the checkpoints"):
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
            ready = os.path.join(staging, "ready")
            os.mkdir(ready)
            with open(archive, "rb") as source, open(os.path.join(ready, ARCHIVE), "wb") as copy:
                copy.write(source.read())
            try:
                os.rename(ready, os.path.join(folder, writer))
            except OSError:  # it is there from an earlier run
                os.replace(os.path.join(ready, ARCHIVE), os.path.join(folder, writer, ARCHIVE))


def _unpack(path: str, peer: str) -> Dict[str, Any]:
    try:
        with own_work(f"reading the files of {peer}"), zipfile.ZipFile(path) as archive:
            archive.extractall("peer")
            return dict(json.loads(archive.read("manifest.json")))
    except zipfile.BadZipFile as error:
        raise OutcomeError("error", f"{path} is damaged; run {peer} again: {error}") from None


def _load(torch: Any, form: str, samples: List[Tuple[str, Any]]) -> Tuple[str, bool]:
    """The entry for the grid, and whether it tells of wrong values rather than a refusal."""
    refused, success = {}, OK
    for name, expected in samples:
        path = os.path.join("peer", f"{name}-{form}.pt")
        try:
            try:
                sample = torch.load(path)
            except Exception as error:
                if not checkpoints.refused_as_untrusted(error):
                    raise
                sample, success = torch.load(path, weights_only=False), NEEDS_TRUST
        except Exception as error:
            refused[name] = " ".join(describe(error).split())[:ERROR_CHARACTERS]
            continue
        where = checkpoints.first_difference(checkpoints.fingerprint(torch, sample), expected)
        if where:
            return f"wrong values in {name}: {where}", True
    if not refused:
        return success, False
    which = "" if len(refused) == len(samples) else f"{', '.join(refused)}: "
    return which + next(iter(refused.values())), False


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=os.path.abspath, help="shared by all of them")
    parser.add_argument("writer", nargs="?", default="this", help="a name for this environment")
    parser.add_argument("peers", nargs="*", help="the names of the others")
    main(functools.partial(check, **vars(parser.parse_args())))
