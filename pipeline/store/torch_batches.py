"""Mini-batches of models for PyTorch's DataLoader. Nothing imports this until a user asks."""

from collections.abc import Iterator

from torch.utils.data import IterableDataset, get_worker_info

from pipeline.store.batches import Batch, Batches


class TorchBatches(IterableDataset):  # type: ignore[misc]
    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        if (worker := get_worker_info()) is None:
            return self._batches.next_pass()
        # New workers each epoch all count their first pass, but the loader's seed differs.
        return self._batches.next_pass(worker.id, worker.num_workers, worker.seed - worker.id)
