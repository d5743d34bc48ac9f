"""A Ray cluster on loopback: a head with a job server and no cores, and nodes that come and go."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import psutil
from processes import free_ports, is_alive, kill, titled, until

import biaszoo
from biaszoo.jobs.execution.private_ray import confine_ray, private_folder, starting_head

# A dead node refuses connections at once. One that is only slow has two minutes.
_HEALTH = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_timeout_ms": 40_000,
    "health_check_failure_threshold": 3,
}


class Traps:
    def __init__(self, folder):
        self.folder, self._number = folder, 0
        folder.mkdir()
        self.arm("")

    def arm(self, pattern):
        """Lets go of the processes that are held, and holds those that reach `pattern`."""
        self._number += 1
        (self.folder / "draft").write_text(f"{self._number} {pattern}")
        (self.folder / "draft").replace(self.folder / "armed")

    def caught(self):
        pids = (
            int(f.name.rpartition("-")[2]) for f in self.folder.glob(f"caught-{self._number}-*")
        )
        found = []
        for pid in pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return list(filter(is_alive, found))


class LoopbackCluster:
    def __init__(self, folder, variables):
        from ray.cluster_utils import Cluster

        self._folder, self.traps = folder, Traps(folder / "traps")
        paths = [Path(__file__).with_name("traps"), Path(biaszoo.__file__).parents[1]]
        in_venv = sys.prefix != sys.base_prefix
        self.variables = variables | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "BIASZOO_TEST_TRAPS": str(self.traps.folder),
            "PATH": os.defpath if in_venv else os.environ["PATH"],  # as if it were not activated
            "RAY_TMPDIR": str(folder),
            "TMPDIR": str(folder),
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
        }
        self._ray, self.nodes = Cluster(), []

    def start(self):
        (dashboard,) = free_ports(1)
        self._head = self._add(
            num_cpus=0,
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=dashboard,
            _system_config=_HEALTH,
        )
        self.address, self.job_server = self._ray.address, f"http://127.0.0.1:{dashboard}"

    def _add(self, **settings):
        with (
            mock.patch.dict(os.environ, self.variables),
            mock.patch("ray._private.ray_constants.RAY_DASHBOARD_STARTUP_TIMEOUT_S", 300),
            mock.patch("tempfile.TMP_MAX", 10_000),  # Ray's most nodes on a machine, and usually 20
            starting_head(self._folder),
        ):
            return self._ray.add_node(wait=False, **settings)

    def add_node(self, **settings):
        self.nodes.append(self._add(**settings))
        return self.nodes[-1]

    def resize(self, count):
        while len(self.nodes) > count:
            self.kill_node(self.nodes[-1])
        while len(self.nodes) < count:
            self.add_node()

    @staticmethod
    def _processes(node, kinds=None):
        found = []
        for info in (
            info for kind in kinds or node.all_processes for info in node.all_processes[kind]
        ):
            with contextlib.suppress(psutil.NoSuchProcess):
                parent = psutil.Process(info.process.pid)
                found += [parent, *parent.children(recursive=True)]
        return found

    def workers(self, *nodes):
        return titled(
            (p for node in nodes or self.nodes for p in self._processes(node, ["raylet"])),
            "::Actor",
        )

    def drivers(self):
        return titled(self._processes(self._head, ["raylet"]), "python -m biaszoo")

    def node_of(self, worker):
        return next(node for node in self.nodes if worker in self._processes(node))

    def kill_node(self, node):
        """kill -9 of all that runs on it."""
        processes = self._processes(node)
        kill(*processes)
        until(lambda: not any(map(is_alive, processes)), "the node to die")
        self._ray.remove_node(node, allow_graceful=False)
        self.nodes.remove(node)

    def drain(self, node):
        """What `ray start --block` does on SIGTERM."""
        from ray.core.generated.autoscaler_pb2 import DrainNodeReason

        reason = DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
        assert node.get_gcs_client().drain_node(node.node_id, reason, "preempted", 0)[0]

    def demand(self):
        """The resources that the autoscaler is being asked for."""
        from ray.autoscaler.v2.sdk import get_cluster_resource_state

        state = get_cluster_resource_state(self._head.get_gcs_client())
        return {n for r in state.pending_resource_requests for n in r.request.resources_bundle}

    def stop(self):
        kill(*(p for node in self._ray.list_all_nodes() for p in self._processes(node)))
        self._ray.shutdown()


@contextlib.contextmanager
def loopback_cluster(variables):
    confine_ray()
    with private_folder() as folder:
        cluster = LoopbackCluster(folder, variables)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
