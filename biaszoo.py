"""biaszoo's public names. Each is imported on first use, so that only its own needs are loaded."""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detectors.ranks import rank_tests as rank_tests
    from jobs.align import align as align
    from jobs.evaluation.saved_detectors import weight_detectors as weight_detectors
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

__version__ = "0.1.0"

_HOMES = {
    "InputError": "pipeline.errors",
    "Mitigator": "jobs.predictions.estimator",
    "apply_mitigation": "jobs.predictions.apply",
    "fairness": "jobs.predictions.fairness",
    "fit_mitigation": "jobs.predictions.mitigate",
    "align": "jobs.align",
    "plan": "jobs.sweep.forecast",
    "query": "pipeline.store.query",
    "rank_tests": "detectors.ranks",
    "report": "jobs.reports.report",
    "run": "jobs.run",
    "status": "jobs.sweep.status",
    "weight_detectors": "jobs.evaluation.saved_detectors",
}


def _import_packages() -> None:
    """Takes the three packages from beside this file, whatever else on the path has their names."""
    here = Path(__file__).resolve().parent
    for name in ("pipeline", "detectors", "jobs"):
        if name not in sys.modules:
            spec = importlib.machinery.PathFinder.find_spec(name, [str(here)])
            assert spec is not None
            sys.modules[name] = importlib.util.module_from_spec(spec)
        found = sys.modules[name].__file__
        if Path(found or "").resolve().parent != here / name:
            raise ImportError(f"biaszoo needs the module name {name!r}, which {found} has taken.")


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
