"""Named cases that between them reach every kind of step."""

import pytest

from pyrnn import GRUVariant, LSTMVariant
from support.cases import DEEP, REGULARISERS, Case

STOCK = {
    "lstm": Case("LSTM", DEEP),
    "projected": Case("LSTM", DEEP | {"proj_size": 3}),
    "gru": Case("GRU", DEEP),
    "rnn": Case("RNN", DEEP),
}
EVERY_LSTM_OPTION = LSTMVariant(peephole=True, gate_recurrence=True, layer_norm=True, cell_clip=1.5)
VARIANTS = {
    "cifg": Case("LSTM", DEEP | {"variant": "cifg"}),
    "full-lstm": Case("LSTM", DEEP | {"variant": EVERY_LSTM_OPTION, "proj_size": 3}, cells=True),
    "cho": Case("GRU", DEEP | {"variant": "cho"}),
    "norm-gru": Case("GRU", DEEP | {"variant": GRUVariant(layer_norm=True)}),
}
DETERMINISTIC = STOCK | VARIANTS
REGULARISED = {
    f"regularised-{name}": DETERMINISTIC[name].with_options(**REGULARISERS)
    for name in ("lstm", "full-lstm", "cho", "rnn")
}
EVERY = DETERMINISTIC | REGULARISED


def over(cases, argument="case"):
    """Parametrizes a test over the values of a dict, named by its keys."""
    return pytest.mark.parametrize(argument, cases.values(), ids=cases)
