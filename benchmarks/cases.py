"""The data that every contender is given for one workload in one layout."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from benchmarks.workloads import Workload

LAYOUTS = ("dense", "packed", "lengths")

State = Tensor | tuple[Tensor, ...]


@dataclass(frozen=True)
class Case:
    workload: Workload
    layout: str
    weights: dict[str, Tensor]
    input: Tensor | PackedSequence
    lengths: Tensor
    state: State | None
    output_gradient: Tensor | None

    @property
    def real_steps(self) -> int:
        return int(self.lengths.sum())


def values(sequence: Tensor | PackedSequence) -> Tensor:
    return sequence.data if isinstance(sequence, PackedSequence) else sequence


def random_lengths(workload: Workload) -> Tensor:
    return torch.randint(math.ceil(workload.steps / 8), workload.steps + 1, (workload.batch,))


def random_state(workload: Workload) -> State:
    leading = (workload.layers * workload.directions, workload.batch)
    h = torch.randn(*leading, workload.state_size)
    return (h, torch.randn(*leading, workload.hidden)) if workload.cell == "LSTM" else h


def make_case(workload: Workload, layout: str, seed: int) -> Case:
    torch.manual_seed(seed)
    dense = layout == "dense"
    lengths = torch.full((workload.batch,), workload.steps) if dense else random_lengths(workload)
    weights = getattr(torch.nn, workload.cell)(**workload.layer_arguments()).state_dict()
    padded = torch.randn(workload.steps, workload.batch, workload.input)
    packed = layout == "packed"
    input = pack_padded_sequence(padded, lengths, enforce_sorted=False) if packed else padded

    output_gradient = None
    if workload.use == "train":
        values(input).requires_grad_()
        output_gradient = torch.randn(*values(input).shape[:-1], workload.output_size)
    # A single step is a frame of a stream, which comes with the previous frame's state.
    state = random_state(workload) if workload.steps == 1 else None
    return Case(workload, layout, weights, input, lengths, state, output_gradient)
