"""Decides what computes a call, and does around it what is the same for every route."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum

import torch
from torch import Tensor

from pyrnn import checks, composite, fused, noise
from pyrnn.call import Call
from pyrnn.steps import Layout

Backend = Callable[[Call, Tensor | None], Sequence[Tensor]]

_HALF_TYPES = (torch.float16, torch.bfloat16)
_FUSED_TYPES = frozenset((torch.float32, torch.float64, *_HALF_TYPES))
_composite_only = False


class Route(Enum):
    KERNEL = "the fused kernels"
    COMPOSITE = "the same equations in torch operations"
    TORCH = "torch.nn's own forward"


@contextmanager
def composite_only() -> Iterator[None]:
    """Send every call of every thread to the composite, to compare the kernels with it."""
    global _composite_only
    previous, _composite_only = _composite_only, True
    try:
        yield
    finally:
        _composite_only = previous


def choose_route(call: Call) -> Route:
    """The fastest route that gives this call's right result."""
    if _composite_only or fused.is_transformed():
        return Route.COMPOSITE
    input = call.input
    if (
        not torch.compiler.is_compiling()
        and input.is_cpu
        and input.dtype in _FUSED_TYPES
        and fused.are_plain(call.tensors)
        and not torch._C._is_tracing()
    ):
        return Route.KERNEL
    spec = call.spec
    extended = spec.is_regularised or call.steps.is_marked or call.outputs > 1
    return Route.TORCH if spec.has_stock_cell and not extended else Route.COMPOSITE


def run(call: Call, dropout: float) -> Sequence[Tensor] | None:
    """The call's results, or None if it is valid and torch's own forward should compute them."""
    route = choose_route(call)
    if route is not Route.KERNEL:
        checks.check_call(call)
        if route is Route.TORCH:
            return None
        return _run_in_full_precision(composite.run, call, dropout)
    try:
        return _run_in_full_precision(fused.run, call, dropout)
    except (RuntimeError, TypeError, ValueError) as error:
        refusal = error
    # The bindings check all that they read, so a valid call is spared the checks in torch's words.
    checks.check_call(call)
    raise refusal


def _run_in_full_precision(backend: Backend, call: Call, dropout: float) -> Sequence[Tensor]:
    """16-bit types are only for storage: states and sums are float32."""
    input = call.input
    if input.dtype not in _HALF_TYPES and not torch._C._is_any_autocast_enabled():
        return _run_layers(backend, call, dropout)
    dtype = checks.autocast_dtype(input)
    if dtype is None and input.dtype not in _HALF_TYPES:
        return _run_layers(backend, call, dropout)
    checks.check_types(call)
    with torch._C._DisableAutocast():
        widened = call.with_tensors([tensor.float() for tensor in call.tensors])
        return [
            result.to(dtype or input.dtype) for result in _run_layers(backend, widened, dropout)
        ]


def _run_layers(backend: Backend, call: Call, dropout: float) -> Sequence[Tensor]:
    spec = call.spec
    if not dropout or spec.layers == 1:
        return backend(call, noise.draw_seed() if spec.training and spec.is_regularised else None)

    # One layer at a time, so that dropout draws the masks that torch.nn draws from the same seed.
    checks.check_states(call)
    count = len(call.parameters) // spec.layers
    states = [state.chunk(spec.layers) for state in call.states]
    x, finals = call.input, []
    for layer in range(spec.layers):
        if layer and call.steps.layout == Layout.BATCH_MAJOR:
            x = torch.dropout(x.transpose(0, 1), dropout, True).transpose(0, 1)
        elif layer:
            x = torch.dropout(x, dropout, True)
        outputs = call.outputs if layer + 1 == spec.layers else 1
        parameters = call.parameters[layer * count : (layer + 1) * count]
        part = Call(
            spec.layer(layer), call.steps, x, parameters, [s[layer] for s in states], outputs
        )
        results = _run_layers(backend, part, 0.0)
        x = results[0]
        finals.append(results[outputs:])
    return [*results[:outputs], *(torch.cat(parts) for parts in zip(*finals, strict=True))]
