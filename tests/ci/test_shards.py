import itertools
import re
import shutil

import msgspec

from support.wheels import torch_wheel
from torchproof._config.load import load_config
from torchproof._records.locks import read_all_locks
from torchproof._table.fold import load_table


def undated(table):
    """Each result names its run and its day, which differ by nature."""
    return re.sub(rb'"(run|day|updated)":"[^"]*"', b"", msgspec.json.encode(table))


def test_three_shards_merged_in_any_order_and_twice_give_the_table_of_one_run(project, index):
    index.add(*(torch_wheel(f"2.{minor}.0") for minor in range(3, 7)))
    config = load_config(project.configure(torch=[">=2.3"]))
    project.write("check.py", "import torch\nassert torch.__version__ != '2.4.0'\n")

    def table(reports):
        return load_table(read_all_locks(config.envs), config.envs, reports, config.mirrors)

    def run(name, *flags):
        project("run", *flags, code=None)
        return config.reports.rename(project.folder / name)

    whole = run("whole")
    shards = [run(f"shard{n}", "--locked", "--shard", f"{n}/3") for n in (1, 2, 3)]
    expected = table(whole)
    assert [entry.state for entry in expected.cells] == ["cpu", "cpu", "failed", "cpu"]
    assert all(undated(table(shard)) != undated(expected) for shard in shards)
    merged = []
    for order in itertools.permutations(shards):
        shutil.rmtree(config.reports, ignore_errors=True)
        (config.reports / "runs").mkdir(parents=True)
        for place, shard in enumerate(order * 2):
            (file,) = (shard / "runs").iterdir()
            shutil.copy(file, config.reports / "runs" / f"{place}.json")
        merged.append(table(config.reports))
    assert merged == [merged[0]] * 6
    assert undated(merged[0]) == undated(expected)
