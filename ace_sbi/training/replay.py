"""A training step as a CUDA graph. Launched one by one, its tiny kernels leave the GPU idle."""

from collections import Counter
from collections.abc import Callable, Hashable

import torch

from ..variables import Batch

REHEARSALS = 2  # Plain steps before a recording, in which libraries set themselves up.
MOST_GRAPHS = 128


class Replay:
    """Records a step once for each shape of batch, and then replays it on new values.

    The step must leave its results in tensors that outlive it, and never wait for the device.
    """

    def __init__(self, step: Callable[[Batch], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.stream, self.memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.calls = Counter[Hashable]()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Batch]] = {}

    def __call__(self, batch: Batch) -> None:
        """Take the step on a batch, which may be on any device."""
        shapes = tuple((name, field.shape) for name, field in batch.fields.items())
        self.calls[shapes] += 1
        if self.calls[shapes] == REHEARSALS + 1 and len(self.graphs) < MOST_GRAPHS:
            self.graphs[shapes] = self._record(batch)
        if shapes not in self.graphs:
            return self._rehearse(batch)
        graph, inputs = self.graphs[shapes]
        for name, field in batch.fields.items():
            inputs.fields[name].copy_(field, non_blocking=True)
        return graph.replay()

    def _rehearse(self, batch: Batch) -> None:
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            self.step(batch.to(self.device))
        torch.cuda.current_stream(self.device).wait_stream(self.stream)

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch]:
        inputs = batch.map(lambda field: torch.empty_like(field, device=self.device))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.memory, self.stream, capture_error_mode="thread_local"):
            self.step(inputs)
        return graph, inputs
