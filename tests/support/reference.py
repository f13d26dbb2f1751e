"""The documented equations, one sequence and one step at a time.

Slow and obvious on purpose. It takes the options from the case and the weights from the layer by
their public names, and shares no code with the package.
"""

from types import SimpleNamespace

import torch

from support.cases import name_outputs, state_widths

FUNCTIONS = {
    "sigmoid": torch.sigmoid,
    # Not F.hardsigmoid, whose derivative is 1/6 rounded to float32 in every dtype.
    "hard_sigmoid": lambda a: (a / 6 + 0.5).clamp(0, 1),
    "tanh": torch.tanh,
    "relu": torch.relu,
    "identity": lambda a: a,
}
DEFAULTS = {
    "LSTM": {
        "peephole": False,
        "input_gate": True,
        "forget_gate": True,
        "output_gate": True,
        "coupled": False,
        "gate_recurrence": False,
        "gate_activation": "sigmoid",
        "input_activation": "tanh",
        "output_activation": "tanh",
        "cell_clip": None,
        "layer_norm": False,
    },
    "GRU": {
        "reset_after": True,
        "gate_activation": "sigmoid",
        "activation": "tanh",
        "layer_norm": False,
    },
}
PRESETS = {
    "vanilla": {"peephole": True},
    "nig": {"peephole": True, "input_gate": False},
    "nfg": {"peephole": True, "forget_gate": False},
    "nog": {"peephole": True, "output_gate": False},
    "niaf": {"peephole": True, "input_activation": "identity"},
    "noaf": {"peephole": True, "output_activation": "identity"},
    "cifg": {"peephole": True, "coupled": True},
    "fgr": {"peephole": True, "gate_recurrence": True},
    "np": {},
    "cho": {"reset_after": False},
}


def variant_of(case):
    if case.kind == "RNN":
        return SimpleNamespace(
            activation=case.options.get("nonlinearity", "tanh"), layer_norm=False
        )
    variant = case.options.get("variant")
    if variant is None or isinstance(variant, str):
        return SimpleNamespace(**DEFAULTS[case.kind] | PRESETS.get(variant, {}))
    return variant


def lstm_blocks(variant):
    """The letters of the blocks that have rows, in order."""
    has_rows = (
        variant.input_gate,
        variant.forget_gate and not variant.coupled,
        True,
        variant.output_gate,
    )
    return [name for name, present in zip("ifgo", has_rows, strict=True) if present]


def _normalise(v):
    centred = v - v.mean()
    return centred / ((centred**2).mean() + 1e-5).sqrt()


def _product(variant, w, side, operand):
    result = w[f"weight_{side}"] @ operand
    if variant.layer_norm:
        result = _normalise(result) * w[f"gain_{side}"]
    return result + w.get(f"bias_{side}", 0)


def _lstm_step(variant, w, x, operand, state):
    blocks = lstm_blocks(variant)
    own_gates = [name for name in blocks if name != "g"]
    total = _product(variant, w, "ih", x) + _product(variant, w, "hh", operand)
    a = dict(zip(blocks, total.chunk(len(blocks)), strict=True))

    def gate(name, c):
        if name not in own_gates:
            return 1
        index, argument = own_gates.index(name), a[name]
        if variant.gate_recurrence:
            argument = argument + w["weight_gg"].chunk(len(own_gates))[index] @ state[2]
        if variant.peephole:
            argument = argument + w["peephole"][index] * c
        return FUNCTIONS[variant.gate_activation](argument)

    i = gate("i", state[1])
    f = 1 - i if variant.coupled else gate("f", state[1])
    c = f * state[1] + i * FUNCTIONS[variant.input_activation](a["g"])
    if variant.cell_clip is not None:
        c = c.clamp(-variant.cell_clip, variant.cell_clip)
    o = gate("o", c)
    shown = _normalise(c) * w["gain_c"] + w["shift_c"] if variant.layer_norm else c
    h = o * FUNCTIONS[variant.output_activation](shown)
    if "weight_hr" in w:
        h = w["weight_hr"] @ h
    if variant.gate_recurrence:
        return [h, c, torch.cat([{"i": i, "f": f, "o": o}[name] for name in own_gates])]
    return [h, c]


def _gru_step(variant, w, x, operand, state):
    gate, activation = FUNCTIONS[variant.gate_activation], FUNCTIONS[variant.activation]
    x_r, x_z, x_n = _product(variant, w, "ih", x).chunk(3)
    h_r, h_z, h_n = _product(variant, w, "hh", operand).chunk(3)
    r, z = gate(x_r + h_r), gate(x_z + h_z)
    if variant.reset_after:
        n = activation(x_n + r * h_n)
    else:
        n = activation(x_n + _product(variant, w, "hh", r * operand).chunk(3)[2])
    return [(1 - z) * n + z * state[0]]


def _rnn_step(variant, w, x, operand, state):
    total = _product(variant, w, "ih", x) + _product(variant, w, "hh", operand)
    return [FUNCTIONS[variant.activation](total)]


STEP = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


class Expectation:
    """The regularisers in evaluation mode. Tests override a method to supply drawn masks.

    `suffix` names the layer and direction as parameter names do.
    """

    def __init__(self, case):
        self.zoneout = case.options.get("zoneout", 0.0)

    def weight_scale(self, suffix):
        return 1

    def operand_scale(self, suffix, sequence):
        return 1

    def share_kept(self, suffix, sequence, step, part):
        """How much of the previous h (part 0) or c (part 1) stays."""
        return self.zoneout


def _run_sequence(case, layer, masks, suffix, sequence, x, state):
    """Returns h and the last part of (h, c) at every step, and the final state."""
    variant, reverse = variant_of(case), suffix.endswith("_reverse")
    w = {n.removesuffix(suffix): p for n, p in layer.named_parameters() if n.endswith(suffix)}
    w["weight_hh"] = w["weight_hh"] * masks.weight_scale(suffix)
    steps = case.real_steps()[:, sequence].nonzero().flatten().tolist()
    starts = case.reset_steps()[:, sequence].tolist() if case.resets else [False] * case.steps
    history = [[torch.zeros_like(part) for part in state[:2]]] * case.steps

    previous_step = None
    for t in reversed(steps) if reverse else steps:
        # Backwards, the boundary comes after the first step of an episode, not before it.
        if (previous_step is not None and starts[previous_step]) if reverse else starts[t]:
            state = [torch.zeros_like(part) for part in state]
        operand = state[0] * masks.operand_scale(suffix, sequence)
        new = STEP[case.kind](variant, w, x[t], operand, state)
        for part, old in enumerate(state[:2]):
            kept = masks.share_kept(suffix, sequence, t, part)
            new[part] = kept * old + (1 - kept) * new[part]
        state, history[t], previous_step = new, new[:2], t
    return torch.stack([s[0] for s in history]), torch.stack([s[-1] for s in history]), state


def reference(case, layer, x, state, masks=None):
    """Takes and returns what `support.cases.call` does."""
    masks = masks or Expectation(case)
    directions = ("", "_reverse") if layer.bidirectional else ("",)
    if state is None:
        count = layer.num_layers * len(directions)
        state = [x.new_zeros(count, case.batch, width) for width in state_widths(layer)]

    finals = []
    for depth in range(layer.num_layers):
        outputs, cells = [], []
        for direction in directions:
            suffix, initial = f"_l{depth}{direction}", [part[len(finals)] for part in state]
            runs = [
                _run_sequence(case, layer, masks, suffix, b, x[:, b], [s[b] for s in initial])
                for b in range(case.batch)
            ]
            h, c, final = zip(*runs, strict=True)
            outputs.append(torch.stack(h, 1))
            cells.append(torch.stack(c, 1))
            finals.append([torch.stack(part) for part in zip(*final, strict=True)])
        x = torch.cat(outputs, 2)
    final = tuple(torch.stack(part) for part in zip(*finals, strict=True))
    return name_outputs(x, final, torch.cat(cells, 2) if case.cells else None)
