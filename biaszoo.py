"""biaszoo's public names. Each is imported on first use, so that only its own needs are loaded."""

import importlib
import importlib.machinery
import importlib.util
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detectors.ranks import rank_tests as rank_tests
    from jobs.align import align as align
    from jobs.audit.arrays import activation_bias as activation_bias
    from jobs.audit.arrays import output_bias as output_bias
    from jobs.audit.arrays import space_bias as space_bias
    from jobs.audit.audit import audit as audit
    from jobs.audit.predict import predict as predict
    from jobs.cluster.submit import submit as submit
    from jobs.evaluation.saved_detectors import weight_detectors as weight_detectors
    from jobs.exchange.export import export as export
    from jobs.exchange.importing import import_models as import_models
    from jobs.execution.failures import WorkFailed as WorkFailed
    from jobs.label import label as label
    from jobs.predictions.apply import apply_mitigation as apply_mitigation
    from jobs.predictions.estimator import Mitigator as Mitigator
    from jobs.predictions.fairness import fairness as fairness
    from jobs.predictions.mitigate import fit_mitigation as fit_mitigation
    from jobs.reports.report import report as report
    from jobs.run import run as run
    from jobs.sweep.forecast import plan as plan
    from jobs.sweep.status import status as status
    from pipeline.errors import InputError as InputError
    from pipeline.store.query import query as query
    from pipeline.store.verify import verify as verify
    from pipeline.store.zoo import open_store as open_store

__version__ = "0.1.0"

_HOMES = {
    "InputError": "pipeline.errors",
    "Mitigator": "jobs.predictions.estimator",
    "WorkFailed": "jobs.execution.failures",
    "activation_bias": "jobs.audit.arrays",
    "align": "jobs.align",
    "apply_mitigation": "jobs.predictions.apply",
    "audit": "jobs.audit.audit",
    "export": "jobs.exchange.export",
    "fairness": "jobs.predictions.fairness",
    "fit_mitigation": "jobs.predictions.mitigate",
    "import_models": "jobs.exchange.importing",
    "label": "jobs.label",
    "open_store": "pipeline.store.zoo",
    "output_bias": "jobs.audit.arrays",
    "plan": "jobs.sweep.forecast",
    "predict": "jobs.audit.predict",
    "query": "pipeline.store.query",
    "rank_tests": "detectors.ranks",
    "report": "jobs.reports.report",
    "run": "jobs.run",
    "space_bias": "jobs.audit.arrays",
    "status": "jobs.sweep.status",
    "submit": "jobs.cluster.submit",
    "verify": "pipeline.store.verify",
    "weight_detectors": "jobs.evaluation.saved_detectors",
}
_REMEDY = "To import your own beside it, rename that or move it into a package."


def _import_packages() -> None:
    """Takes the three packages from beside this file, whatever else on the path has their names."""
    here = Path(__file__).resolve().parent
    for name in ("pipeline", "detectors", "jobs"):
        if name not in sys.modules:
            spec = importlib.machinery.PathFinder.find_spec(name, [str(here)])
            assert spec is not None
            sys.modules[name] = importlib.util.module_from_spec(spec)
            vars(sys.modules[name])["__getattr__"] = partial(_not_yours, name)
        found = sys.modules[name].__file__
        if Path(found or "").resolve().parent != here / name:
            raise ImportError(
                f"biaszoo needs the module name {name!r}, which {found} has taken. {_REMEDY}"
            )


def _not_yours(package: str, attribute: str) -> None:
    raise AttributeError(
        f"{package!r} is biaszoo's module here, and has no {attribute!r}. {_REMEDY}"
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'biaszoo' has no attribute {name!r}")
    _import_packages()
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(_HOMES)


def _main() -> int:
    _import_packages()
    from jobs.cli.main import main

    return main()


if __name__ == "__main__":
    sys.exit(_main())
