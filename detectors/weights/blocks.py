"""The list of level 4's networks, which sweep files call blocks. It imports no JAX."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple


class Block(NamedTuple):
    network: str  # a Flax module made from a DetectorSpec, as FILE:CLASS in this package
    reads: Literal["answers", "first_filters", "filters"]
    peak_rate: float  # this and the steps were chosen on models that no figure reports
    fewest_steps: int
    # Trained longer, a flagging network that is not linear answers fair models as boldly as biased
    # ones, and a threshold above the former flags nothing.
    most_flagging_steps: int | None = None

    def steps(self, batches: int, flagging: bool) -> int:
        steps = max(batches, self.fewest_steps)
        return min(steps, self.most_flagging_steps or steps) if flagging else steps


BLOCKS = {
    "probes": Block("probes:ProbeNetwork", "answers", 0.3, 300),
    "symmetric": Block("symmetric:SymmetricNetwork", "first_filters", 0.01, 300, 400),
    **dict.fromkeys(
        ("dxd+max", "dxd+conv", "1x1+max", "1x1+conv", "1x1x1+max", "dxdxc", "mlp"),
        Block("paper:PaperNetwork", "filters", 0.03, 2000, 2000),
    ),
}


@dataclass(frozen=True)
class DetectorSpec:
    block: str
    classes: int
    width: int

    @property
    def network(self) -> Any:
        return resolve_name(f"{__package__}.{BLOCKS[self.block].network}")(self)
