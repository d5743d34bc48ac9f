"""The store's folders, and the order in which their files are written. See docs/store.md."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline.errors import InputError
from pipeline.files import publish
from pipeline.store.plans import Plan, Shard

FORMAT = 1
SWEEP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_MARKER = ".biaszoo-store.json"


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def _publish_json(path: Path, value: Any) -> None:
    publish(path, json.dumps(value, indent=1).encode())


def _stems(folder: Path, suffix: str) -> set[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return {name.removesuffix(suffix) for name in names if name.endswith(suffix) and name[0] != "."}


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    def frozen(self) -> dict[str, Any] | None:
        """The recipe and provenance, once the sweep has had its first run."""
        path = self.path / "sweep.json"
        return _read_json(path) if path.exists() else None

    def freeze(self, recipe: dict[str, Any], provenance: dict[str, Any]) -> None:
        _publish_json(self.path / "sweep.json", {"recipe": recipe, "provenance": provenance})

    def plans(self) -> list[Plan]:
        names = sorted(_stems(self.path / "plans", ".json"))
        return [Plan.from_dict(_read_json(self.path / "plans" / f"{name}.json")) for name in names]

    def add_plan(self, plan: Plan) -> None:
        _publish_json(self.path / "plans" / f"{plan.number:04}.json", asdict(plan))

    def planned(self) -> list[Shard]:
        return [shard for plan in self.plans() for shard in plan.shards()]

    def shard_path(self, shard: str) -> Path:
        return self.path / "models" / f"{shard}.parquet"

    def _receipt_path(self, shard: str) -> Path:
        return self.path / "receipts" / f"{shard}.json"

    def committed(self) -> set[str]:
        """The names of the shards that have a receipt. Opens no file."""
        receipts = _stems(self.path / "receipts", ".json")
        if lost := sorted(receipts - _stems(self.path / "models", ".parquet")):
            raise self.damage(lost[0], "is missing")
        return receipts

    def commit(self, shard: str, content: bytes, facts: dict[str, Any]) -> None:
        publish(self.shard_path(shard), content)
        receipt = {"sha256": hashlib.sha256(content).hexdigest(), "bytes": len(content), **facts}
        _publish_json(self._receipt_path(shard), receipt)

    def receipt(self, shard: str) -> dict[str, Any]:
        return dict(_read_json(self._receipt_path(shard)))

    def shard_hash(self, shard: str) -> str:
        """From its receipt, if the shard still has the size that it was written with."""
        receipt = self.receipt(shard)
        if self.shard_path(shard).stat().st_size != receipt["bytes"]:
            raise self.damage(shard, "does not match its receipt")
        return str(receipt["sha256"])

    @contextmanager
    def reading(self, shard: str) -> Iterator[Path]:
        """The shard's path, for reading some of its columns."""
        try:
            yield self.shard_path(shard)
        except (OSError, ValueError) as error:
            raise self.damage(shard, f"cannot be read ({error})") from error

    def read_shard(self, shard: str) -> bytes:
        content = self.shard_path(shard).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.shard_hash(shard):
            raise self.damage(shard, "does not match its receipt")
        return content

    def damage(self, shard: str, fault: str) -> InputError:
        return InputError(
            f"the store is damaged: {self.shard_path(shard)} {fault}. Restore it, or delete "
            f"{self._receipt_path(shard)} and run the sweep again to retrain its models."
        )

    def statistics_path(self, detector: str, shard: str, key: str) -> Path:
        return self.path / "statistics" / detector / f"{shard}-{key}.parquet"

    def findings_path(self, table: str) -> Path:
        return self.path / "findings" / f"{table}.parquet"

    @property
    def _findings_seal(self) -> Path:
        return self.path / "findings" / "inputs.json"

    def findings_inputs(self) -> dict[str, Any] | None:
        """What the findings were made from; None unless a whole set is there."""
        return _read_json(self._findings_seal) if self._findings_seal.exists() else None

    def clear_findings(self) -> None:
        tables = map(self.findings_path, _stems(self.path / "findings", ".parquet"))
        for path in (self._findings_seal, self.report_path, *tables):
            path.unlink(missing_ok=True)

    def publish_findings(self, tables: dict[str, bytes], inputs: dict[str, Any]) -> None:
        self.clear_findings()
        for table, content in tables.items():
            publish(self.findings_path(table), content)
        _publish_json(self._findings_seal, inputs)


class Store:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        """The folder at `path`, else at $BIASZOO_STORE, else ./biaszoo-store. Creates nothing."""
        named = os.fspath(path or os.environ.get("BIASZOO_STORE") or "biaszoo-store")
        if "://" in named:
            raise InputError(f"the store must be a folder on this machine, and {named} is a URL.")
        self.path = Path(named).expanduser().absolute()
        if self.exists() and (found := _read_json(self.path / _MARKER)["format"]) > FORMAT:
            raise InputError(
                f"the store at {self.path} has format {found}, and this biaszoo reads up to "
                f"{FORMAT}. Upgrade biaszoo."
            )

    def exists(self) -> bool:
        return (self.path / _MARKER).exists()

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.path / name)

    def sweeps(self) -> list[SweepFolder]:
        if not self.exists():
            raise InputError(
                f"there is no store at {self.path}. Run a sweep first, or name the store with "
                "--store or BIASZOO_STORE."
            )
        return [SweepFolder(path.parent) for path in sorted(self.path.glob("*/sweep.json"))]

    def stored_sweep(self, name: str) -> SweepFolder:
        sweeps = {sweep.name: sweep for sweep in self.sweeps()}
        if name not in sweeps:
            raise InputError(f"{self.path} has no sweep {name!r}. It has: {', '.join(sweeps)}.")
        return sweeps[name]

    @contextmanager
    def writing(self, name: str) -> Iterator[SweepFolder]:
        """Sole right to write a sweep. The system takes it back if this process dies."""
        sweep, lock = self.sweep(name), FileLock(self.path / f".{name}.lock", blocking=False)
        if sweep.path.exists() and not sweep.frozen() and _stems(sweep.path, ""):
            raise InputError(f"{sweep.path} holds other files. Choose another name or store.")
        try:
            if not self.exists():
                _publish_json(self.path / _MARKER, {"format": FORMAT})
            lock.acquire()
            probe = (sweep.path if sweep.path.exists() else self.path) / f".{name}.probe"
            publish(probe, b"")
            probe.unlink()
        except Timeout:
            raise InputError(
                f"another process is running the sweep {name!r} in {self.path}."
            ) from None
        except OSError as error:
            lock.release()
            raise InputError(
                f"cannot write to the store at {self.path}: {error.strerror}."
            ) from error
        try:
            for draft in sweep.path.rglob(".*.partial"):  # left by a run that was killed
                draft.unlink()
            yield sweep
        finally:
            lock.release()
