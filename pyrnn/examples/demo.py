"""Train one model twice, on torch.nn.LSTM and on pyrnn.LSTM, and compare losses and times.

The task is to tell the pitch of a noisy tone whose length varies. The data is generated, so
nothing is downloaded. Both runs start from the same weights and see the same batches.
"""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import pyrnn
from pyrnn.examples.common import checkpoint, classification, cli, extras, plots, results, training
from pyrnn.examples.common.batching import LabelledSequences

LAYERS = {"torch.nn": nn.LSTM, "pyrnn": pyrnn.LSTM}
PITCHES = 8
SHORTEST, LONGEST = 10, 80
SAMPLES_PER_STEP = 16
NOISE = 0.5
HIDDEN_SIZE = 64
BATCH_SIZE = 32


# 1. The data: sine waves of a random pitch, phase and length, under noise, cut into frames.


def make_tones(count: int, device: torch.device) -> LabelledSequences:
    pitches = torch.randint(PITCHES, (count,))
    lengths = torch.randint(SHORTEST, LONGEST + 1, (count,))
    radians_per_sample = math.pi * (pitches[:, None] + 1) / (PITCHES + 1)
    phases = 2 * math.pi * torch.rand(count, 1)
    waves = torch.sin(phases + radians_per_sample * torch.arange(LONGEST * SAMPLES_PER_STEP))
    waves += NOISE * torch.randn_like(waves)
    frames = waves.view(count, LONGEST, SAMPLES_PER_STEP)
    tones = [tone[:length] for tone, length in zip(frames, lengths, strict=True)]
    return LabelledSequences(tones, pitches, device)


# 2. The model. The class of the layer is all that differs between the two runs.


class PitchClassifier(nn.Module):
    def __init__(self, library: str) -> None:
        super().__init__()
        self.lstm = LAYERS[library](SAMPLES_PER_STEP, HIDDEN_SIZE, bidirectional=True)
        self.head = nn.Linear(2 * HIDDEN_SIZE, PITCHES)

    def forward(self, tones: Tensor, lengths: Tensor) -> Tensor:
        # Packing is how torch.nn keeps padding out of the state. pyrnn takes the same input.
        packed = pack_padded_sequence(tones, lengths, batch_first=True, enforce_sorted=False)
        outputs, _ = pad_packed_sequence(self.lstm(packed)[0])
        mean_output = outputs.sum(dim=0) / lengths[:, None].to(outputs.device)
        return self.head(mean_output)


# 3. One run. The clock covers all of it: building the model, batching, updates and validation.


class Run(NamedTuple):
    model: PitchClassifier
    history: list[training.Epoch]
    seconds: float


def timed_run(
    library: str,
    training_set: LabelledSequences,
    validation_set: LabelledSequences,
    seed: int,
    epochs: int,
    quiet: bool = False,
) -> Run:
    start = time.perf_counter()
    torch.manual_seed(seed)
    model = PitchClassifier(library).to(training_set.inputs.device)
    # No early stopping here: both runs must do the same work.
    history = training.fit(
        model,
        torch.optim.Adam(model.parameters(), lr=1e-3),
        batches=partial(training_set.shuffled, BATCH_SIZE),
        loss=partial(classification.loss, model),
        validate=partial(classification.score, model, validation_set),
        epochs=epochs,
        report=lambda epoch: None if quiet else print(f"{library:8}  {epoch}", flush=True),
    )
    return Run(model, history, time.perf_counter() - start)


# 4. The comparison.


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.parser("demo", __doc__)
    add = partial(parser.add_argument, type=cli.positive_int, metavar="N")
    add("--tones", default=1024, help="tones to train on")
    add("--epochs", default=8, help="passes over them")
    options = parser.parse_args(argv)

    torch.manual_seed(options.seed)
    training_set = make_tones(options.tones, options.device)
    validation_set = make_tones(math.ceil(options.tones / 4), options.device)
    info = pyrnn.info()
    print(
        f"Bidirectional LSTM of {HIDDEN_SIZE} units on {options.tones} tones of {SHORTEST} to "
        f"{LONGEST} steps ({options.device}, {info.isa}, {info.threads} threads)"
    )

    with results.staged(options.out) as folder:
        # First calls import modules and start threads, which neither run should pay for.
        few_tones = make_tones(2 * BATCH_SIZE, options.device)
        for library in LAYERS:
            timed_run(library, few_tones, few_tones, options.seed, epochs=1, quiet=True)
        runs = {
            library: timed_run(library, training_set, validation_set, options.seed, options.epochs)
            for library in LAYERS
        }

        summaries = {}
        print(f"\n{'':8}  training loss  validation loss  accuracy  whole run")
        for library, run in runs.items():
            last = run.history[-1]
            summaries[library] = {
                "training_loss": last.training_loss,
                "validation_loss": last.validation.loss,
                "validation_accuracy": 1 - last.validation.error,
                "seconds": run.seconds,
            }
            print(
                f"{library:8}  {last.training_loss:13.4f}  {last.validation.loss:15.4f}  "
                f"{1 - last.validation.error:8.1%}  {run.seconds:7.2f} s"
            )
        speedup = runs["torch.nn"].seconds / runs["pyrnn"].seconds
        print(f"Speed-up of the whole run: {speedup:.1f}x\n")

        results.write_metrics(
            folder, {"speedup": speedup, **summaries, "isa": info.isa, "threads": info.threads}
        )
        checkpoint.save(folder, runs["pyrnn"].model, {"library": "pyrnn"})
        if extras.installed("matplotlib"):
            plots.race(folder / "loss.png", {library: run.history for library, run in runs.items()})
        else:
            print(f"Skipped the plot, which needs matplotlib: {extras.HOW_TO_INSTALL}")


if __name__ == "__main__":
    cli.run(main)
