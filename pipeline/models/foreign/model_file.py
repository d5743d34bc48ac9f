"""A classifier from another framework's file: RGB bytes in, class scores out."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from biaszoo.errors import InputError
from biaszoo.pipeline.models.foreign.graph import (
    MOST_BYTES,
    Arrays,
    Graph,
    Tap,
    last_activation,
    leading_to,
)
from biaszoo.pipeline.models.foreign.outputs import by_class, is_repeatable, parse_columns
from biaszoo.pipeline.models.foreign.scaling import (
    CHANNELS,
    SCALING_HELP,
    network_input,
    parse_scaling,
)
from biaszoo.pipeline.progress import progress

MOST_SIDE = 2048
_PIXELS_AT_ONCE = 2**17
_LAST_STEPS = 32
_KERAS, _TORCH = (".keras", ".h5", ".hdf5"), (".pt", ".pth", ".ckpt")


class ModelFile:
    """An ONNX or Keras file. Loading it runs no code from it.

    `scaling` must be stated, since no file records it. `size` (a side, or height and width) is
    needed where the file leaves it open, `output` where it has several, and `columns`, as in
    "4:6", where only a part of that is the classes'.
    """

    def __init__(
        self,
        path: Path,
        *,
        scaling: str | None,
        size: int | tuple[int, int] | None = None,
        channels: str | None = None,
        output: str | None = None,
        columns: str | None = None,
    ) -> None:
        self.path = path
        _check_file(path)
        if scaling is None:
            raise InputError(f"--scaling: say what pixel values {path} expects: {SCALING_HELP}.")
        self.scaling = parse_scaling(scaling)
        with self._explained("cannot be loaded"):
            self._graph = _open(path)
        self._channel_axis, sides, depth = self._layout()
        self.size = self._size(sides, (size, size) if isinstance(size, int) else size)
        self.channels = channels or ("grey" if depth == 1 else self.scaling.channels or "rgb")
        if self.channels not in CHANNELS:
            raise InputError(f"--channels: {channels!r} is none of {', '.join(CHANNELS)}.")
        if (self.channels == "grey") != (depth == 1):
            raise InputError(f"--channels: {path} takes {depth}, which {channels} does not have.")
        if max(map(len, self.scaling[:2])) > depth:
            raise InputError(f"--scaling: {scaling} is for three channels, and {path} takes one.")
        if self.scaling.channels not in (None, self.channels):
            raise InputError(f"--channels: the scaling {scaling} is for {self.scaling.channels}.")
        if self._graph.takes_bytes and scaling != "bytes":
            raise InputError(f"--scaling: {path} takes 8-bit integers, so it must be bytes.")
        self.output = self._output(output)
        self.steps = leading_to(self._graph.steps, self.output.name)
        self.classes, self._columns = self._graph.classes, slice(None)
        if columns is not None:
            self.classes, self._columns = None, parse_columns(columns, self._width(self.output))
            self.steps = leading_to(self.steps, self._head())

    def class_count(self) -> int:
        return max(2, len(range(self._width(self.output))[self._columns]))

    def _width(self, tap: Tap) -> int:
        blank = self._input(np.zeros((1, *self.size, 3), np.uint8))
        with self._running():
            return self._graph.width(tap, blank)

    def _head(self) -> str:
        """Of the heads that the output joins, the one that has the chosen columns."""
        last = next(s for s in reversed(self.steps) if s.activation or s.kind != "elementwise")
        first = 0
        for head in last.inputs if last.kind == "join" else ():
            end = first + self._width(Tap(head))
            if first <= self._columns.start and self._columns.stop <= end:
                return head
            first = end
        return self.output.name

    def scores(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Logits or probabilities, [images, classes], for RGB images [images, *size, 3]."""
        return self.read(pixels, [self.output])[0]

    def read(self, pixels: NDArray[np.uint8], taps: Sequence[Tap]) -> Arrays:
        """[images, features] for each tap."""
        batch = min(len(pixels), max(4, _PIXELS_AT_ONCE // (self.size[0] * self.size[1])))
        parts = []
        with self._running(), progress("running", "images", total=len(pixels)) as bar:
            reader = self._graph.reader(taps)
            for first in range(0, len(pixels), batch):
                # The last batch is filled up, so that one compiled program serves all.
                rows = np.minimum(np.arange(first, first + batch), len(pixels) - 1)
                parts.append(reader(self._input(pixels[rows])))
                for tap, features in zip(taps, parts[-1], strict=True):
                    if len(features) != batch:
                        raise InputError(f"{tap.name} in {self.path} has no row for each image.")
                if not first and not is_repeatable(reader, self._input(pixels[rows]), parts[0]):
                    raise InputError(
                        f"{self.path} answers the same image differently from run to run, or by "
                        "the images beside it. Its dropout or batch norm is probably in training "
                        "mode: export it again, in PyTorch after model.eval()."
                    )
                bar.update(min(batch, len(pixels) - first))
        joined = (np.concatenate(each, dtype=np.float32) for each in zip(*parts, strict=True))
        return [
            (self._by_class(values) if tap == self.output else values)[: len(pixels)]
            for tap, values in zip(taps, joined, strict=True)
        ]

    def last_results(self, pixels: NDArray[np.uint8]) -> dict[Tap, NDArray[np.float32]]:
        """What the last steps on the way to the output give for a few images, the latest first."""
        steps, name = {step.name: step for step in self.steps}, self.steps[-1].name
        taps: list[Tap] = []
        while name in steps and len(taps) < _LAST_STEPS:
            taps.append(Tap(name))
            name = next(iter(steps[name].inputs), "")
        with self._running():
            return dict(zip(taps, self._graph.reader(taps)(self._input(pixels)), strict=True))

    def tap(self, option: str, name: str) -> Tap:
        names = [step.name for step in self._graph.steps]
        if name not in names:
            close = difflib.get_close_matches(name, names, 8, 0)
            raise InputError(f"{option}: {self.path} has no {name!r}. Closest: {', '.join(close)}.")
        return Tap(name)

    def _input(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        assert pixels.shape[1:] == (*self.size, 3)
        values, axis = network_input(pixels, self.channels, self.scaling), self._channel_axis
        return values[..., 0] if axis is None else np.moveaxis(values, -1, axis)

    def _by_class(self, output: NDArray[np.float32]) -> NDArray[np.float32]:
        return by_class(output[:, self._columns], last_activation(self.steps))

    def _layout(self) -> tuple[int | None, tuple[int | None, ...], int]:
        """The channels' axis, the sides and the number of channels."""
        match self._graph.input_shape:
            case (height, width, 1 | 3 as depth):
                return 3, (height, width), depth
            case (1 | 3 as depth, height, width):
                return 1, (height, width), depth
            case (height, width):
                return None, (height, width), 1
        shape = ", ".join(str(side or "any") for side in self._graph.input_shape)
        raise InputError(
            f"{self.path} takes input of shape [batch, {shape}], which is not images with one or "
            "three channels."
        )

    def _size(self, own: tuple[int | None, ...], stated: tuple[int, int] | None) -> tuple[int, int]:
        height, width = stated or own
        if height is None or width is None:
            raise InputError(f"--size: {self.path} leaves the images' size open, so state it.")
        if any(side not in (None, given) for side, given in zip(own, (height, width), strict=True)):
            takes = "x".join(str(side or "any") for side in own)
            raise InputError(f"--size: {self.path} takes images of {takes}, not {height}x{width}.")
        if not 1 <= min(height, width) <= max(height, width) <= MOST_SIDE:
            raise InputError(f"--size: sides run from 1 to {MOST_SIDE}, not {height}x{width}.")
        return height, width

    def _output(self, name: str | None) -> Tap:
        outputs = self._graph.outputs
        if name is None and len(outputs) != 1 and "logits" not in outputs:
            raise InputError(
                f"--output: {self.path} has the outputs {', '.join(outputs)}. "
                "Name the one with the class scores."
            )
        return self.tap("--output", name or ("logits" if "logits" in outputs else outputs[0]))

    def _running(self) -> AbstractContextManager[None]:
        return self._explained(f"cannot run on images of {self.size[0]}x{self.size[1]}")

    @contextmanager
    def _explained(self, failure: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # these libraries' errors have no common base
            # Keras puts a layer's whole configuration before the cause.
            reason = " ".join(str(error).rpartition("Exception encountered:")[2].split())[:400]
            raise InputError(f"{self.path} {failure}: {reason}") from error


def _check_file(path: Path) -> None:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"the model {path} is not a file.")
    if suffix in _TORCH:
        raise InputError(
            f"{path} is a PyTorch file, and loading one can run code. Export the model, with "
            "onnxscript installed: "
            "torch.onnx.export(model.eval(), (torch.zeros(1, 3, HEIGHT, WIDTH),), 'model.onnx')"
        )
    if suffix not in (".onnx", *_KERAS):
        raise InputError(f"the model {path} must end in .onnx, .keras or .h5.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over 2 GiB, the most that is loaded.")


def _open(path: Path) -> Graph:
    is_onnx = path.suffix.lower() == ".onnx"
    try:
        if is_onnx:
            from biaszoo.pipeline.models.foreign.onnx_file import OnnxGraph

            return OnnxGraph(path)
        from biaszoo.pipeline.models.foreign.keras_file import KerasGraph

        return KerasGraph(path)
    except ModuleNotFoundError as error:
        extra = "onnx" if is_onnx else "keras"
        raise InputError(
            f"{path} needs biaszoo's extra `{extra}`. To add it: pip install {error.name}"
        ) from error
