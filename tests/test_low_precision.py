"""Autocast and 16-bit weights give the float32 result, to the precision of the short type."""

import pytest
import torch
from support.cases import Case, as_tuple, call, run
from support.catalogue import DETERMINISTIC, over
from support.checks import relative_error

import pyrnn

CASES = {name: DETERMINISTIC[name] for name in ("lstm", "gru", "rnn", "cifg", "cho")} | {
    "projected-lengths": DETERMINISTIC["projected"].but(form="lengths"),
    "gru-packed": DETERMINISTIC["gru"].but(form="packed"),
    "fgr-mask": Case("LSTM", {"variant": "fgr"}, form="mask", resets=True, cells=True),
}
SHORT_TYPES = pytest.mark.parametrize("short", [torch.bfloat16, torch.float16], ids=str)


def assert_close_in(short, actual, exact):
    # A few roundings in each of a dozen steps.
    for name, tensor in actual.items():
        assert relative_error(tensor, exact[name]) < 8 * torch.finfo(short).eps, name


@over(CASES)
@SHORT_TYPES
@pytest.mark.parametrize("short_arguments", [False, True])
def test_autocast(case, short, short_arguments):
    def autocast_call(case, layer, x, state):
        if short_arguments:
            x, state = x.to(short), tuple(part.to(short) for part in state)
        with torch.autocast("cpu", short):
            return call(case, layer, x, state)

    actual = run(case, case.layer(torch.float32), autocast_call)
    for name, tensor in actual.items():
        assert tensor.dtype == (torch.float32 if name.startswith("grad") else short), name
    assert_close_in(short, actual, run(case, case.layer()))


@over(CASES)
@SHORT_TYPES
def test_short_weights(case, short):
    actual = run(case, case.layer(short))
    assert {tensor.dtype for tensor in actual.values()} == {short}
    assert_close_in(short, actual, run(case, case.layer()))


def test_state_is_float32_within_an_autocast_call():
    """A bfloat16 c would stop counting at 256."""
    variant = pyrnn.LSTMVariant(input_gate=False, forget_gate=False, input_activation="identity")
    layer = pyrnn.LSTM(1, 1, bias=False, variant=variant)
    layer.weight_ih_l0.data.fill_(1)
    layer.weight_hh_l0.data.zero_()
    with torch.autocast("cpu", torch.bfloat16):
        _, (_, c) = layer(torch.ones(320, 1, 1))
    assert c.item() == 320


@pytest.mark.parametrize(
    ("name", "options"), [("LSTMCell", {}), ("GRUCell", {}), ("LSTMCell", {"variant": "fgr"})]
)
def test_cell_takes_its_own_state_back_under_autocast(name, options):
    cell, x = getattr(pyrnn, name)(3, 16, **options), torch.randn(4, 3)
    exact = as_tuple(cell(x, cell(x)))[0].detach()
    with torch.autocast("cpu", torch.bfloat16):
        actual = as_tuple(cell(x, cell(x)))[0].detach()
    assert_close_in(torch.bfloat16, {"h": actual}, {"h": exact})
