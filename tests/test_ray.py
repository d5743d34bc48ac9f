"""The command on a real Ray, as a process of its own."""

import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from digits import snapshot, write_sweep

import biaszoo
from jobs.execution.private_ray import private_folder, starting_head

LONG = ["--set=training.epochs=600", "--set=detectors=[]"]


@pytest.fixture
def folder(tmp_path):
    write_sweep(tmp_path)
    for name in ("pipeline", "jobs", "detectors"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    return tmp_path


def start(folder, *arguments, prefix=()):
    command = [
        *prefix,
        sys.executable,
        biaszoo.__file__,
        "run",
        *arguments,
        "--store=store",
        "--json",
    ]
    # The command has to confine its own Ray; to join the test's, it needs the test's settings.
    joining = any(argument.startswith("--address") for argument in arguments)
    environment = {k: v for k, v in os.environ.items() if joining or not k.startswith("RAY_")}
    # Without this, Ray's workers would find another installed copy than the one under test.
    environment["PYTHONPATH"] = os.path.dirname(biaszoo.__file__)
    with (folder / "stderr").open("w") as stderr:
        return psutil.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )


def result(process, folder):
    out, _ = process.communicate(timeout=400)
    assert process.returncode == 0, (folder / "stderr").read_text()
    return json.loads(out)


def wait_for_a_shard(process, folder):
    while not any(folder.glob("store/tiny/receipts/*.json")):
        assert process.poll() is None, (folder / "stderr").read_text()
        time.sleep(0.02)
    return process.children(recursive=True)


def survivors(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 20
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(filter(alive, processes))


def test_the_quickstart_finds_the_bias(folder):
    done = result(start(folder, "quickstart"), folder)
    assert (done["trained"], done["reused"]) == (180, 0)
    assert "180/180 models" in (folder / "stderr").read_text()
    sql = "select detector, variant, severity, metric, value from results where settings !~ '.*,.*'"
    rows = biaszoo.query(sql, store=folder / "store").to_pylist()
    found = {tuple(row.values())[:-1]: row["value"] for row in rows}
    assert found["population", "", "unbiased", "accuracy"] > 0.7
    assert found["space", "neighbours", "II", "recall"] > 0.8
    assert found["space", "neighbours", "II", "names_favoured"] > 0.9
    assert found["space", "neighbours", "unbiased", "false_positive_rate"] < 0.25
    assert found["weights", "dxd+max", "II", "accuracy"] > 0.35


def test_a_private_ray_stays_on_loopback(folder):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=bind,connect,sendto",
        "-s0",
        "-o",
        "trace",
    ]
    result(start(folder, "sweep.yaml", "--set=detectors=[]", prefix=trace), folder)
    found = re.findall(
        r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (folder / "trace").read_text()
    )
    assert len(found) > 10
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in found), set(
        found
    )


def test_ctrl_c_and_a_killed_worker_lose_nothing(folder):
    first = start(folder, "sweep.yaml", *LONG)
    family = wait_for_a_shard(first, folder)
    os.killpg(first.pid, signal.SIGINT)  # as a terminal does
    assert first.wait(60) == 130
    assert "Traceback" not in (folder / "stderr").read_text()
    assert survivors(family) == []
    (stopped,) = biaszoo.status(store=folder / "store")
    assert 0 < stopped.done < 38

    second = start(folder, "sweep.yaml", *LONG)
    while biaszoo.status(store=folder / "store")[0].done == stopped.done:
        assert second.poll() is None
        time.sleep(0.02)
    family = second.children(recursive=True)
    next(p for p in family if "ray::Actor" in " ".join(p.cmdline())).kill()
    assert result(second, folder)["reused"] == stopped.done
    assert survivors(family) == []

    overrides = {"training.epochs": 600, "detectors": []}
    biaszoo.run(folder / "sweep.yaml", overrides=overrides, store=folder / "whole", in_process=True)
    assert snapshot(folder / "store/tiny/models") == snapshot(folder / "whole/tiny/models")


def test_a_killed_command_leaves_nothing_working(folder):
    process = start(folder, "sweep.yaml", *LONG)
    family = wait_for_a_shard(process, folder)
    # Ray's two agents idle until they give up on reaching the head.
    agents = [p for p in family if "agent" in " ".join(p.cmdline()[:3]).lower()]
    process.kill()
    assert survivors(set(family) - set(agents)) == []
    for agent in agents:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()


@pytest.mark.filterwarnings("ignore:os.fork")  # Ray forks only to exec
def test_a_run_joins_a_cluster_of_two_nodes(folder, monkeypatch):
    from ray.cluster_utils import Cluster

    monkeypatch.setenv("PYTHONPATH", os.path.dirname(biaszoo.__file__))
    with private_folder() as private, starting_head(private):
        monkeypatch.setenv("RAY_TMPDIR", str(private))
        head = {"num_cpus": 1, "include_dashboard": False}
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            cluster.add_node(num_cpus=1)
            process = start(
                folder, "sweep.yaml", "--set=detectors=[space]", f"--address={cluster.address}"
            )
            assert result(process, folder)["trained"] == 38
        finally:
            cluster.shutdown()
