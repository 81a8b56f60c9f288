"""`GraphedStep`: a training step as a CUDA graph, since its tiny kernels leave a GPU idle."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ..variables import Rows

WARM_UP_STEPS = 2  # Plain steps before a capture, in which libraries set themselves up.
MOST_GRAPHS = 128

Step = Callable[[Any], None]


class GraphedStep:
    """Captures a step once for each shape of batch, and then replays it on new values.

    The step must leave its results in tensors that outlive it, and never wait for the device.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream, self.memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.calls = Counter[Hashable]()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Rows]] = {}

    def __call__(self, step: Step, batch: Rows) -> None:
        """Take the step, always the same one, on a batch that may be on any device."""
        shapes = tuple((name, field.shape) for name, field in batch.tensors.items())
        self.calls[shapes] += 1
        if self.calls[shapes] == WARM_UP_STEPS + 1 and len(self.graphs) < MOST_GRAPHS:
            self.graphs[shapes] = self._capture(step, batch)
        if shapes not in self.graphs:
            return self._run_plainly(step, batch)
        graph, inputs = self.graphs[shapes]
        for name, field in batch.tensors.items():
            inputs.tensors[name].copy_(field, non_blocking=True)
        return graph.replay()

    def _run_plainly(self, step: Step, batch: Rows) -> None:
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            step(batch.to(self.device))
        torch.cuda.current_stream(self.device).wait_stream(self.stream)

    def _capture(self, step: Step, batch: Rows) -> tuple[torch.cuda.CUDAGraph, Rows]:
        inputs = batch.map(lambda field: torch.empty_like(field, device=self.device))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.memory, self.stream, capture_error_mode="thread_local"):
            step(inputs)
        return graph, inputs
