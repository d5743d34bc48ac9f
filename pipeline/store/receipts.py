"""Receipts: what proves that a shard's files are the ones that were stored."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from biaszoo.pipeline.files import cache_folder
from biaszoo.pipeline.store.documents import (
    Damaged,
    Document,
    damaged,
    publish_document,
    read_document,
)
from biaszoo.pipeline.store.folders import Folder
from biaszoo.pipeline.store.layout import plan_number, shard_file
from biaszoo.pipeline.store.signatures import footer_hash

_NAME = re.compile(r"(\d+-\d+)\.(\d+)\.([0-9a-f]{64})\.json")


class Receipt(NamedTuple):
    """All of it is in its file's name, so one listing gives every shard's size and hash."""

    shard: str
    size: int
    sha256: str

    @classmethod
    def of(cls, shard: str, content: bytes) -> "Receipt":
        return cls(shard, len(content), hashlib.sha256(content).hexdigest())

    @property
    def file(self) -> str:
        return f"receipts/{self.shard}.{self.size}.{self.sha256}.json"


def size_fault(size: int | None, receipts: list[Receipt]) -> str:
    """What is wrong with a file that matches none of its receipts."""
    if size is None:
        return "missing"
    return "truncated" if all(size < receipt.size for receipt in receipts) else "altered"


class ReceiptIndex:
    """Those of one sweep. `origin` gives a hash of the sweep and one of its plans, by number."""

    def __init__(self, files: Folder, origin: Callable[[int], str]) -> None:
        self._files, self._origin = files, origin
        self._listed: dict[str, list[Receipt]] = {}
        self._sound: set[tuple[str, str, str]] = set()

    def listed(self) -> dict[str, list[Receipt]]:
        """By shard. One that was delivered twice, with other bytes, has two."""
        found: dict[str, list[Receipt]] = {}
        for match in filter(None, map(_NAME.fullmatch, self._files.names("receipts"))):
            found.setdefault(match[1], []).append(Receipt(match[1], int(match[2]), match[3]))
        self._listed = found
        return dict(found)

    def of(self, shard: str) -> list[Receipt]:
        if not (found := self._listed.get(shard) or self.listed().get(shard)):
            raise damaged(self._files, f"receipts/{shard}.*.json", "missing")
        return found

    def add(self, shard: str, content: bytes, facts: Document, snapshots: bytes | None) -> None:
        receipt, footers = Receipt.of(shard, content), {"models": footer_hash(content)}
        if snapshots:
            facts = {**facts, "snapshots": Receipt.of(shard, snapshots)}
            footers["snapshots"] = footer_hash(snapshots)
        own = {"file": receipt.file, "origin": self._origin(plan_number(shard)), "footers": footers}
        publish_document(self._files, receipt.file, facts | own)
        self._listed[shard] = list({receipt, *self._listed.get(shard, [])})

    def drop(self, receipt: Receipt) -> None:
        self._listed[receipt.shard] = [own for own in self.of(receipt.shard) if own != receipt]
        self._files.delete(receipt.file)

    def facts(self, shard: str) -> list[Document]:
        """What its receipts hold. Refuses a damaged one, and a shard of another sweep."""
        found = []
        for receipt in self.of(shard):
            facts = read_document(self._files, receipt.file)
            if facts is None or facts.get("file", receipt.file) != receipt.file:
                raise damaged(self._files, receipt.file, "missing" if facts is None else "altered")
            if facts.get("origin") not in (None, self._origin(plan_number(shard))):
                raise damaged(self._files, shard_file(shard), "foreign")
            found.append(facts)
        return found

    def _expected(self, shard: str, kind: str) -> list[Receipt]:
        if kind == "models":
            return self.of(shard)
        if not (found := [Receipt(*facts[kind]) for facts in self.facts(shard) if kind in facts]):
            raise damaged(self._files, self.of(shard)[0].file, "altered")
        return found

    def read(self, shard: str, kind: str = "models") -> bytes:
        """The whole file, checked."""
        name = shard_file(shard, kind)
        try:
            content = self._files.read(name)
        except FileNotFoundError:
            raise damaged(self._files, name, "missing") from None
        if (found := Receipt.of(shard, content)) not in self._expected(shard, kind):
            self.listed()  # it may have been delivered again since
            if found not in (expected := self._expected(shard, kind)):
                raise damaged(self._files, name, size_fault(found.size, expected))
        return content

    def check_footer(self, shard: str, kind: str, file: Any) -> None:
        """Of the open `file`. Its pages have checksums of their own, which every read checks."""
        footer = footer_hash(file)
        if (shard, kind, footer) not in self._sound:
            if footer not in self._footers(shard, kind):
                self._check_whole(shard, kind, footer)
            self._sound.add((shard, kind, footer))

    def _footers(self, shard: str, kind: str) -> list[str]:
        try:
            return [facts.get("footers", {}).get(kind) for facts in self.facts(shard)]
        except Damaged as error:
            if error.fault == "foreign":
                raise
            return []  # the receipt's name still holds the shard's hash

    def _check_whole(self, shard: str, kind: str, footer: str) -> None:
        """Receipts of release 0.1.0 name no footer, so this machine remembers the sound ones."""
        known = cache_folder("footers")
        if any((known / f"{r.sha256}.{footer}").exists() for r in self._expected(shard, kind)):
            return
        content = self.read(shard, kind)
        if footer_hash(content) != footer:
            raise damaged(self._files, shard_file(shard, kind), "altered")
        with suppress(OSError):
            known.mkdir(exist_ok=True)
            (known / f"{Receipt.of(shard, content).sha256}.{footer}").touch()
