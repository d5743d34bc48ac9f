"""Stopping in the middle of a batch and going on from there, in process."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from digits import write_sweep
from processes import until

from jobs.execution.batch import Batch
from jobs.execution.bench import Bench
from jobs.sweep.experiment import Experiment
from pipeline.store.plans import Shard
from pipeline.store.shards import read_tensors
from pipeline.training import device

OVERRIDES = {
    "population": {"unbiased": {"train": 3, "test": 0}},
    "detectors": [],
    "training.epochs": 12,
    "training.dropout": [0, 0.2],
    "training.keep_epochs": [2, 9],
    "training.patience": 12,  # validates after every epoch, and never stops
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(Experiment.load(write_sweep(tmp_path_factory.mktemp("bench")), OVERRIDES))


def work(bench, width, checkpoints, stop_after=None):
    """One shard of three models. Gives the handover, and how many models' worth were trained."""
    bench.progress, bench.leaving = 0, False

    def advance(models):
        bench.progress += models
        bench.leaving = bench.progress >= (stop_after or np.inf)

    bench.advance = advance
    batch = Batch([Shard(1, 0, bench.experiment.cohorts)], width, "float32", 1e9, checkpoints)
    return batch(bench), bench.progress


def test_a_checkpoint_carries_everything_and_wastes_nothing(bench):
    (whole,) = work(bench, 1, {})[0].deliveries
    first, spent = work(bench, 1, {}, stop_after=1.4)  # one is done, one on its way, one to come
    assert (first.deliveries, list(first.checkpoints)) == ([], [whole.shard])
    last, remaining = work(bench, 1, first.rest.checkpoints)
    assert (last.deliveries, last.rest) == ([whole], None)
    assert spent + remaining == pytest.approx(3)

    for harm in (
        lambda content: content[:-9000],
        lambda c: c[:5000] + bytes([c[5000] ^ 1]) + c[5001:],
    ):
        again, spent = work(bench, 1, {whole.shard: harm(first.checkpoints[whole.shard])})
        assert (again.deliveries, spent) == ([whole], pytest.approx(3))


def test_another_width_takes_a_checkpoint_up(bench, monkeypatch):
    monkeypatch.setattr(device, "widest_batch", lambda *_: 2)
    (whole,) = work(bench, 1, {})[0].deliveries
    first, spent = work(bench, 2, {}, stop_after=0.9)
    second, more = work(bench, 1, first.checkpoints, stop_after=0.2)  # now each is at its own step
    last, remaining = work(bench, 2, second.checkpoints)
    assert spent + more + remaining == pytest.approx(3)
    found, wanted = (read_tensors(d.content)["conv0_kernel"] for d in (*last.deliveries, whole))
    np.testing.assert_allclose(found, wanted, atol=0.01)


def test_sigterm_checkpoints_and_the_commit_removes_it(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(write_sweep(tmp_path).parent)
    settings = ["population={unbiased: {train: 1, test: 0}}", "detectors=[]", "training.epochs=50"]
    command = ["run", "sweep.yaml", "--in-process", *(f"--set={s}" for s in settings)]
    advance, trained = Bench.advance, []

    def terminated(self, models):
        os.kill(os.getpid(), signal.SIGTERM)
        until(lambda: self.leaving)

    with monkeypatch.context() as patch:
        patch.setattr(Bench, "advance", terminated)
        assert cli(*command)[0] == 130
    checkpoint = Path("biaszoo-store/tiny/checkpoints/0001-00000.tar")
    assert b"_METADATA" in checkpoint.read_bytes()  # Orbax's

    monkeypatch.setattr(Bench, "advance", lambda self, n: trained.append(n) or advance(self, n))
    assert cli(*command)[0] == 0
    assert sum(trained) == pytest.approx(1 - 128 / 300)
    assert not checkpoint.exists()
