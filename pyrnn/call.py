"""The arguments that every route takes."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from pyrnn.spec import Spec
from pyrnn.steps import Steps


class Call(NamedTuple):
    """Running it gives the first `outputs` states at every step, then the final states."""

    spec: Spec
    steps: Steps
    input: Tensor
    parameters: Sequence[Tensor]
    states: Sequence[Tensor]  # empty for zeros
    outputs: int

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Call":
        """The same call on other tensors, in the order of `tensors`."""
        end = 1 + len(self.parameters)
        return self._replace(input=tensors[0], parameters=tensors[1:end], states=tensors[end:])

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.input, *self.parameters, *self.states)
