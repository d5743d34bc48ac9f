"""The examples of docs/store.md and docs/zoo.md, on a small run of the quickstart."""

import importlib.util
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from digits import snapshot

import biaszoo
from pipeline.errors import InputError

DOCS = Path(__file__).parent.parent / "docs"
FEW = {
    "training": {"images": 64, "epochs": 5, "learning_rate": 0.003, "keep_epochs": [5, 0, 1]},
    "population.models": {"train": 1, "test": 0},
    "population.unbiased": {"train": 1, "test": 0},
    "detectors": [],
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store = tmp_path_factory.mktemp("quickstart")
    biaszoo.run("quickstart", overrides=FEW, store=store, in_process=True, workers=1)
    return store


@pytest.fixture(autouse=True)
def store(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained, tmp_path / "biaszoo-store")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("page", ["store.md", "zoo.md"])
def test_the_examples_run_and_leave_the_store_as_it_was(page, store, cli):
    before, names = snapshot(store), {}
    examples = re.findall(r"```(python|sh|sql)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    for language, code in examples:
        if language == "sql":
            biaszoo.query(code)
        elif language == "sh":
            for line in code.splitlines():
                assert cli(*shlex.split(line)[1:])[0] == 0, line
        elif "import torch" not in code or importlib.util.find_spec("torch"):
            exec(code, names)
    assert len(names["kernels"]) == {"store.md": 4, "zoo.md": 3}[page]
    assert snapshot(store) == before


def test_the_last_snapshot_is_the_model():
    zoo = biaszoo.open_store()[::-2]
    snapshots = zoo.snapshots()
    assert snapshots.metadata(["model_id", "epoch"]).to_pylist() == [
        {"model_id": model_id, "epoch": epoch} for model_id in zoo.ids for epoch in (0, 1, 5)
    ]
    np.testing.assert_equal(snapshots.select(epoch=5).weights(), zoo.weights())
    assert not snapshots.select(epoch=0).model(zoo.ids[0]).weights["conv0_bias"].any()
    with pytest.raises(InputError, match="Select an epoch"):
        snapshots.model(zoo.ids[0])

    moved = "select epoch, bool_or(w.conv0_kernel != s.conv0_kernel) from weights w "
    moved += "join snapshots s using (model_id) group by 1 order by 1"
    assert biaszoo.query(moved)[1].to_pylist() == [True, True, False]
    biases = "select epoch, max(l1) > 0 from snapshot_layers where tensor = 'conv0_bias' "
    assert biaszoo.query(f"{biases} group by 1 order by 1")[1].to_pylist() == [False, True, True]

    biaszoo.export(to="untrained.npz", epoch=0)
    assert not np.load("untrained.npz")["conv0_bias"].any()
    with pytest.raises(InputError, match=r"Kept: \[0, 1, 5\]"):
        biaszoo.export(to="second.npz", epoch=2)


def test_lost_snapshots_are_noticed(store):
    (store / "quickstart/snapshots/0001-00001.parquet").unlink()
    assert len(biaszoo.query("from models")) == 4
    with pytest.raises(InputError, match="0001-00001"):
        biaszoo.open_store().snapshots()
    with pytest.raises(InputError, match="0001-00001"):
        biaszoo.query("select max(epoch) from snapshots")
