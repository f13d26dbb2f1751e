"""Calls the kernels on plain CPU tensors and connects them to autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyrnn import _C, composite
from pyrnn.call import Call
from pyrnn.spec import stack_of

_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter))


def is_transformed() -> bool:
    """Whether a torch.func transform or forward-mode differentiation is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def are_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether reading these tensors' memory bypasses no subclass or dispatch mode."""
    return _PLAIN_TYPES.issuperset(map(type, tensors)) and not torch._C._len_torch_dispatch_stack()


def run(call: Call, seed: Tensor | None) -> Sequence[Tensor]:
    """Run the forward kernel, keeping a tape only if a gradient can be asked for."""
    if torch.is_grad_enabled():
        tensors = call.tensors
        if torch._C._any_requires_grad(*tensors):
            return _apply((call, seed), *tensors)
    return _forward(call, call.steps.schedule(call.input), seed, False)


def _forward(
    call: Call, schedule: _C.Schedule | None, seed: Tensor | None, keep_tape: bool
) -> list[Tensor]:
    spec, steps, input, parameters, states, outputs = call
    return _C.forward(
        stack_of(spec),
        steps.layout,
        schedule,
        input,
        states,
        parameters,
        0 if seed is None else int(seed),
        torch.get_num_threads(),
        outputs,
        keep_tape,
    )


class FusedLayers(torch.autograd.Function):
    """Takes a call and its seed, then the call's tensors again for autograd to see."""

    @staticmethod
    def forward(
        ctx: Any, seeded: tuple[Call, Tensor | None], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        call, seed = seeded
        schedule = call.steps.schedule(call.input)
        *results, tape = _forward(call, schedule, seed, True)
        ctx.save_for_backward(tape, *tensors)
        ctx.set_materialize_grads(False)
        # Without the tensors, which must be held by save_for_backward alone to be freed in time.
        ctx.rest = (call.spec, call.steps, len(call.parameters), call.outputs, schedule, seed)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        spec, steps, parameter_count, outputs, schedule, seed = ctx.rest
        tape, input, *others = ctx.saved_tensors
        parameters = others[:parameter_count]
        wanted = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled() or not _have_memory(grads):
            call = Call(spec, steps, input, parameters, others[parameter_count:], outputs)
            return (None, *_composite_backward(call, seed, grads, wanted))
        return (
            None,
            *_C.backward(
                stack_of(spec),
                steps.layout,
                schedule,
                input,
                parameters,
                0 if seed is None else int(seed),
                torch.get_num_threads(),
                tape,
                grads[:outputs],
                grads[outputs:],
                wanted,
            ),
        )


# Function.apply first prepares for torch.func transforms, which never come this way.
_apply = super(torch.autograd.Function, FusedLayers).apply  # type: ignore[misc]


def _have_memory(grads: Sequence[Tensor | None]) -> bool:
    """False for gradients that are batched, dual, sparse or symbolic zeros."""
    given = [grad for grad in grads if grad is not None]
    if is_transformed() or not are_plain(given):
        return False
    return all(torch._C._has_storage(grad) and not grad._is_zerotensor() for grad in given)


def _composite_backward(
    call: Call, seed: Tensor | None, grads: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """Gradients that can be batched and differentiated again, from a second forward pass."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases keep the gradients apart where one tensor is, or was computed from, another.
        tensors = [tensor.view_as(tensor) for tensor in call.tensors]
        results = composite.run(call.with_tensors(tensors), seed)
        pairs = [
            (r, g) for r, g in zip(results, grads, strict=True) if g is not None and r.requires_grad
        ]
        found = iter(
            torch.autograd.grad(
                [result for result, _ in pairs],
                [tensor for tensor, needed in zip(tensors, wanted, strict=True) if needed],
                [grad for _, grad in pairs],
                create_graph=create_graph,
                allow_unused=True,
            )
        )
    return [next(found) if needed else None for needed in wanted]
