"""The unit that is timed, and the check that two of them compute the same thing."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from benchmarks.cases import Case, State, values

Forward = Callable[[], tuple[Tensor | PackedSequence, State]]

# Far above float32 rounding in a sum over 100,000 steps, far below any mistake in the equations.
TOLERANCE = 1e-4


class Call:
    """Forward and backward for a `train` case; forward without autograd for an `infer` case."""

    def __init__(self, case: Case, layer: nn.Module, forward: Forward) -> None:
        self.forward = forward
        self.output_gradient = case.output_gradient
        self.leaves = {"input": values(case.input), **dict(layer.named_parameters())}

    def __call__(self) -> tuple[Tensor | PackedSequence, State]:
        if self.output_gradient is None:
            with torch.no_grad():
                return self.forward()
        for leaf in self.leaves.values():
            leaf.grad = None
        output, state = self.forward()
        values(output).backward(self.output_gradient)
        return output, state

    def results(self) -> dict[str, Tensor]:
        output, state = self()
        states = state if isinstance(state, tuple) else (state,)
        return {
            "output": values(output).detach(),
            **{f"state {index}": part.detach() for index, part in enumerate(states)},
            **{
                f"gradient of {name}": leaf.grad
                for name, leaf in self.leaves.items()
                if leaf.grad is not None
            },
        }


class DisagreementError(Exception):
    """Two calls give different results, so comparing their times means nothing."""


def check_agreement(call: Call, reference: Call, subject: str) -> float:
    """Returns the largest relative error in norm over outputs, states and gradients."""
    actual, expected = call.results(), reference.results()
    if unmatched := actual.keys() ^ expected.keys():
        raise DisagreementError(f"{subject}: only one side gives {', '.join(sorted(unmatched))}")
    worst = 0.0
    for name, tensor in expected.items():
        if actual[name].shape != tensor.shape:
            raise DisagreementError(f"{subject}: {name} differs in shape")
        norm = tensor.double().norm().clamp_min(torch.finfo(tensor.dtype).tiny)
        error = float((actual[name] - tensor).double().norm() / norm)
        if not error <= TOLERANCE:  # NaN fails too.
            raise DisagreementError(f"{subject}: {name} differs by {error:.1e} of its norm")
        worst = max(worst, error)
    return worst
