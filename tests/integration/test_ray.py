"""The command on a private Ray, as a process of its own."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess

import jax
import pytest
from digits import write_sweep
from processes import Command, is_alive, kill, titled, until

import biaszoo
from biaszoo.jobs.execution.private_ray import starting_head

TRACE = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-e",
    "trace=bind,connect,sendto",
    "-s0",
    "-otrace",
]


def start(folder, *arguments, prefix=()):
    for name in ("pipeline", "jobs", "detectors"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    # The command has to confine its own Ray.
    environment = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
    arguments = "run", *arguments, "--store=store", "--json"
    return Command(folder, *arguments, prefix=prefix, environment=environment)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quickstart")
    fewer = ["population.models={train: 5, test: 5}", "population.unbiased={train: 20, test: 10}"]
    fewer += ["detectors=[space, weights]", "evaluation={controls: false}"]
    settings = [f"--set={setting}" for setting in fewer]
    command = start(folder, "quickstart", *settings, prefix=TRACE if shutil.which("strace") else ())
    done = json.loads(command.ended())
    assert (done["trained"], done["reused"]) == (60, 0)
    assert "60/60 models" in command.log()
    return folder


def test_ray_starts_without_jaxs_warning_about_forks(tmp_path, recwarn):
    jax.devices()
    with starting_head(tmp_path):
        subprocess.run(["true"], preexec_fn=os.getpid, check=True)  # as Ray starts its processes
    assert not recwarn


def test_the_quickstart_finds_the_bias(quickstart):
    sql = "select detector, variant, severity, metric, value from results where settings !~ '.*,.*'"
    rows = biaszoo.query(sql, store=quickstart / "store").to_pylist()
    found = {tuple(row.values())[:-1]: row["value"] for row in rows}
    assert found["population", "", "unbiased", "accuracy"] > 0.7
    assert found["space", "neighbours", "II", "recall"] > 0.7
    assert found["space", "neighbours", "II", "names_favoured"] > 0.8
    assert found["space", "neighbours", "unbiased", "false_positive_rate"] <= 0.3
    assert found["weights", "symmetric", "II", "accuracy"] > 0.6


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_private_ray_stays_on_loopback(quickstart):
    trace = (quickstart / "trace").read_text()
    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    assert len(found) > 10
    assert [
        a for a in found if not ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback
    ] == []


@pytest.mark.parametrize("how", ["ctrl-c", "kill -9"])
def test_a_stopped_command_leaves_nothing_working(tmp_path, how):
    write_sweep(tmp_path)
    command = start(tmp_path, "sweep.yaml", "--set=training.epochs=500", "--workers=1")
    command.until(lambda: any(tmp_path.glob("store/tiny/receipts/*.json")))
    family, agents = command.children(recursive=True), []
    assert {worker.nice() for worker in titled(family, "::Actor")} == {command.nice()}
    if how == "ctrl-c":
        os.killpg(command.pid, signal.SIGINT)  # as a terminal does
        command.ended(130)
        assert "Traceback" not in command.log()
    else:
        # Ray's two agents idle until they give up on reaching the head.
        agents = titled(family, "agent") + titled(family, "Agent")
        command.kill()
    until(lambda: not any(map(is_alive, set(family) - set(agents))), "Ray to end", 100)
    kill(*agents)
    assert 0 < biaszoo.status(store=tmp_path / "store")[0].done < 38
