"""Which steps of an input are real, in whichever way the caller said so."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from pyrnn import _C

Lengths = Tensor | NDArray[Any] | Sequence[int]
Flags = Tensor | NDArray[Any] | Sequence[Any]


class Layout(IntEnum):
    """The axes before the features, numbered as in csrc/bindings/tensors.h."""

    TIME_MAJOR = 0
    BATCH_MAJOR = 1
    UNBATCHED = 2
    PACKED = 3
    STEP = 4
    UNBATCHED_STEP = 5

    def to_time_major(self, tensor: Tensor) -> Tensor:
        """A view whose leading axes are (steps, batch). Not for packed data."""
        if self in (Layout.STEP, Layout.UNBATCHED_STEP):
            tensor = tensor.unsqueeze(0)
        if self in (Layout.UNBATCHED, Layout.UNBATCHED_STEP):
            tensor = tensor.unsqueeze(1)
        return tensor.transpose(0, 1) if self == Layout.BATCH_MAJOR else tensor


class Steps(NamedTuple):
    """`mask` and `reset` are laid out as the input. The last three come from a PackedSequence."""

    layout: Layout
    lengths: Tensor | None = None
    mask: Tensor | None = None
    reset: Tensor | None = None
    batch_sizes: Tensor | None = None
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    @property
    def is_marked(self) -> bool:
        """Whether it has anything that torch's layers do not take."""
        return self.lengths is not None or self.mask is not None or self.reset is not None

    def schedule(self, input: Tensor) -> _C.Schedule | None:
        """Read and check the values. None stands for a dense input."""
        if self.batch_sizes is not None:
            orders = (_indices(self.sorted_indices), _indices(self.unsorted_indices))
            return _C.Schedule.packed(input.size(0), _indices(self.batch_sizes), *orders)
        if self.lengths is None and self.mask is None and self.reset is None:
            return None
        steps, batch = steps_and_batch(self.layout, input)
        if self.lengths is not None:
            schedule = _C.Schedule.from_lengths(steps, _indices(self.lengths))
        elif self.mask is not None:
            schedule = _C.Schedule.from_mask(self._by_sequence(self.mask))
        else:
            schedule = _C.Schedule.dense(steps, batch)
        if self.reset is not None:
            schedule.set_resets(self._by_sequence(self.reset))
        return schedule

    def _by_sequence(self, flags: Tensor) -> NDArray[np.bool_]:
        array = flags.cpu().numpy()
        return array.T if self.layout == Layout.TIME_MAJOR else np.atleast_2d(array)


DENSE = tuple(Steps(layout) for layout in Layout)
_NO_INDICES = np.empty(0, np.int64)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def steps_and_batch(layout: Layout, input: Tensor) -> tuple[int, int]:
    """Of a padded input."""
    shape = input.shape
    if layout == Layout.UNBATCHED:
        return shape[0], 1
    return (shape[1], shape[0]) if layout == Layout.BATCH_MAJOR else (shape[0], shape[1])


def packed_steps(input: PackedSequence) -> Steps:
    """The steps of a PackedSequence, which may have been put together by hand."""
    if input.data.dim() != 2:
        raise RuntimeError(f"input must have 2 dimensions, got {input.data.dim()}")
    for name, indices in zip(input._fields[1:], input[1:], strict=True):
        if indices is not None and (indices.dim() != 1 or indices.dtype not in _INTEGERS):
            raise ValueError(
                f"PackedSequence.{name} must be a 1-D tensor of integers, "
                f"got a {indices.dim()}-D tensor of {indices.dtype}"
            )
    return Steps(Layout.PACKED, None, None, None, *input[1:])


def marked_steps(
    layout: Layout, input: Tensor, lengths: Lengths | None, mask: Flags | None, reset: Flags | None
) -> Steps:
    """The steps of a padded input. They hold copies, since backward may read them much later."""
    if lengths is not None and mask is not None:
        raise ValueError("lengths and mask both say which steps are real: pass only one of them")
    return Steps(
        layout,
        None if lengths is None else _checked_lengths(lengths, layout, input),
        None if mask is None else _checked_flags("mask", mask, input),
        None if reset is None else _checked_flags("reset", reset, input),
    )


def _indices(tensor: Tensor | None) -> NDArray[np.int64]:
    return _NO_INDICES if tensor is None else tensor.cpu().numpy()


def _copied(name: str, values: Lengths | Flags) -> Tensor:
    if isinstance(values, Tensor):
        return values.clone()
    try:
        if isinstance(values, np.ndarray):
            return torch.from_numpy(values.copy())
        return torch.tensor(values, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} cannot be read as a tensor: {error}") from None


def _checked_lengths(values: Lengths, layout: Layout, input: Tensor) -> Tensor:
    lengths = _copied("lengths", values)
    if lengths.dtype != torch.int64:
        if lengths.dtype not in _INTEGERS + _UNSIGNED and lengths.numel() > 0:
            raise TypeError(f"lengths must be integers, got {lengths.dtype}")
        lengths = lengths.long()
    if layout == Layout.UNBATCHED and lengths.dim() == 0:
        lengths = lengths.unsqueeze(0)
    batch = steps_and_batch(layout, input)[1]
    if lengths.shape != (batch,):
        raise ValueError(
            f"lengths must have one entry for each of the batch's {batch} sequences, "
            f"got shape {list(lengths.shape)}"
        )
    return lengths


def _checked_flags(name: str, values: Flags, input: Tensor) -> Tensor:
    flags = _copied(name, values)
    if flags.dtype != torch.bool:
        raise TypeError(f"{name} must be boolean, got {flags.dtype}; convert it with .bool()")
    if flags.shape != input.shape[:-1]:
        raise ValueError(
            f"{name} must have the input's shape without its last axis, "
            f"{list(input.shape[:-1])}, got {list(flags.shape)}"
        )
    return flags
