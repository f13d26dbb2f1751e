"""The implementations to time. To add one, write a function from a case to a call and list it."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import pyrnn
from benchmarks.call import Call
from benchmarks.cases import Case, State, values


def load_layer(library: ModuleType, case: Case) -> nn.Module:
    layer = getattr(library, case.workload.cell)(**case.workload.layer_arguments())
    layer.load_state_dict(case.weights)
    return layer.train(case.workload.use == "train")


def pyrnn_call(case: Case) -> Call:
    layer = load_layer(pyrnn, case)
    keywords = {"lengths": case.lengths} if case.layout == "lengths" else {}
    return Call(case, layer, partial(layer, case.input, case.state, **keywords))


def torch_call(case: Case) -> Call:
    layer = load_layer(nn, case)
    if case.layout != "lengths":
        return Call(case, layer, partial(layer, case.input, case.state))

    def pack_run_unpack() -> tuple[Tensor, State]:
        packed = pack_padded_sequence(values(case.input), case.lengths, enforce_sorted=False)
        output, state = layer(packed, case.state)
        return pad_packed_sequence(output, total_length=case.workload.steps)[0], state

    return Call(case, layer, pack_run_unpack)


# A peer returns None for a case that it cannot run, as an inference engine would for training.
PEERS: dict[str, Callable[[Case], Call | None]] = {"torch": torch_call}
