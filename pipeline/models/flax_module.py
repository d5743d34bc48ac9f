"""A user's own Flax module as an architecture: as a sweep file names it, and as a store has it."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from biaszoo.pipeline.config import refusal
from biaszoo.pipeline.models.layers import Architecture, ImageShape, Layers, ReadFile, Shape, Step
from biaszoo.pipeline.user_code import UserCode, from_folder, is_reference

if TYPE_CHECKING:
    from biaszoo.pipeline.models.user_module import UserModule

GRAPH = "module.json"


class _Unlisted(Architecture):
    """Its layers are the module's own affair, so no fast block or converter has a list of them."""

    dropout = None
    FIXED_TRAINING = (("dropout", None), ("precision", "float32"))
    FILES = (GRAPH,)
    LISTS_LAYERS = False

    def body(self) -> Layers:
        return Layers()


@dataclass(frozen=True, eq=False)
class FlaxModule(_Unlisted):
    flax: str  # FILE.py:CLASS

    NETWORK = "module_networks:ModuleNetwork"

    @cached_property
    def code(self) -> UserCode:
        """Read once. It is pickled with this, and so reaches the workers."""
        return UserCode.read(self.flax, "model.flax")

    def __eq__(self, other: object) -> bool:
        """By the file's text, so that nothing compiled for it outlives an edit."""
        return isinstance(other, FlaxModule) and self.code == other.code

    def __hash__(self) -> int:
        return hash(self.code)

    def check(self) -> None:
        if not is_reference(self.flax):
            raise refusal("model.flax", self.flax, "a file and a name in it, as in nets.py:Net")

    def located(self, folder: Path) -> "FlaxModule":
        return FlaxModule(from_folder(folder, self.flax))

    def module(self, image: ImageShape, classes: int) -> "UserModule":
        from biaszoo.pipeline.models.user_module import user_module

        # Tracing can put arrays on the GPU, and JAX would then take the memory that workers need.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        return user_module(self.code, image, classes)

    def steps(self, image: ImageShape, classes: int) -> dict[str, Step]:
        return self.module(image, classes).steps

    def recipe(self, image: ImageShape, classes: int) -> dict[str, Any]:
        module = self.module(image, classes)
        module.check()
        tensors = {
            column: {"path": "/".join(variable.path), "shape": variable.shape}
            for column, variable in module.columns.items()
        }
        return {"flax": str(self.code), "source": self.code.digest, "tensors": tensors}

    def files(self, image: ImageShape, classes: int) -> dict[str, dict[str, Any]]:
        return {GRAPH: {"stablehlo": self.module(image, classes).graph}}


@dataclass(frozen=True)
class Tensor:
    path: str  # among the module's variables, as in params/Conv_0/kernel
    shape: Shape


@dataclass(frozen=True)
class StoredModule(_Unlisted):
    """It runs the graph that was stored with the sweep, and never the user's file."""

    flax: str
    source: str  # the file's hash
    tensors: dict[str, Tensor] = field(hash=False)  # by column
    read: ReadFile | None = field(default=None, compare=False, repr=False)

    NETWORK = "module_networks:GraphNetwork"

    def check(self) -> None:
        """No sweep file can name it."""

    def with_files(self, read: ReadFile) -> "StoredModule":
        return replace(self, read=read)

    def steps(self, image: ImageShape, classes: int) -> dict[str, Step]:
        layers: dict[str, dict[str, Shape]] = defaultdict(dict)
        for column, tensor in self.tensors.items():
            layer, _, name = column.rpartition("_")
            layers[layer][name] = tensor.shape
        return {name: Step("module", name, (), tensors=own) for name, own in layers.items()}

    def variables(self, tensors: dict[str, Any]) -> dict[str, Any]:
        variables: dict[Any, Any] = {}
        for column, tensor in tensors.items():
            # NNX numbers the members of a list.
            keys = [int(k) if k.isdecimal() else k for k in self.tensors[column].path.split("/")]
            scope = variables
            for key in keys[:-1]:
                scope = scope.setdefault(key, {})
            scope[keys[-1]] = tensor
        return variables
