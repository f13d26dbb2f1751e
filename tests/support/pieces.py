"""What a ragged batch must give, put together from plain dense calls on its pieces."""

import torch

from support.cases import as_hx, as_tuple, name_outputs


def episodes_of(case, sequence):
    """The real steps of a sequence, cut before each reset. Only the first list may be empty."""
    real, starts = case.real_steps(), case.reset_steps()
    episodes = [[]]
    for t in real[:, sequence].nonzero().flatten().tolist():
        if starts is not None and starts[t, sequence]:
            episodes.append([])
        episodes[-1].append(t)
    return episodes


def piece_by_piece(case, layer, x, state):
    """Runs each episode of each sequence alone, without its holes."""
    directions = 2 if layer.bidirectional else 1
    backwards = (torch.arange(len(state[0])) % directions == 1)[:, None]
    output = x.new_zeros(case.steps, case.batch, directions * state[0].size(2))
    cells = x.new_zeros(case.steps, case.batch, directions * case.hidden) if case.cells else None
    keywords = {"return_cells": True} if case.cells else {}

    finals = []
    for b in range(case.batch):
        episodes, ends = episodes_of(case, b), []
        initial = [part[:, b] for part in state]
        for index, steps in enumerate(episodes):
            if not steps:
                continue
            # Each direction brings the initial state into the first episode that it meets.
            inherits = torch.where(backwards, index == len(episodes) - 1, index == 0)
            piece = layer(x[steps, b], as_hx(tuple(s * inherits for s in initial)), **keywords)
            output[steps, b] = piece[0]
            if case.cells:
                cells[steps, b] = piece[2]
            ends.append(as_tuple(piece[1]))
        first, last = (ends[0], ends[-1]) if ends else (initial, initial)
        finals.append([torch.where(backwards, *pair) for pair in zip(first, last, strict=True)])
    final = tuple(torch.stack(parts, 1) for parts in zip(*finals, strict=True))
    return name_outputs(output, final, cells)
