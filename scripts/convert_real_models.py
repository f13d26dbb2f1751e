"""Checks and times pyrnn.convert on other packages' models. See docs/converting.md."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator

import torch
from denoiser.demucs import Demucs
from openunmix.model import OpenUnmix
from resemblyzer import VoiceEncoder
from torch import Tensor, nn
from torchaudio.models import DeepSpeech, WaveRNN

import pyrnn

ROUNDS = 5


def models() -> Iterator[tuple[nn.Module, tuple[Tensor, ...]]]:
    yield VoiceEncoder("cpu", verbose=False), (torch.rand(8, 160, 40),)
    yield OpenUnmix(nb_bins=2049, max_bin=1487), (torch.rand(1, 2, 2049, 255),)
    yield Demucs(hidden=48), (torch.randn(1, 1, 16000),)
    yield DeepSpeech(n_feature=26, n_class=29), (torch.randn(4, 1, 100, 26),)
    vocoder = WaveRNN(upsample_scales=[5, 5, 8], n_classes=512, hop_length=200, n_freq=80)
    yield vocoder, (torch.randn(2, 1, 400), torch.rand(2, 1, 80, 6))


def infer(model: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    with torch.no_grad():
        return model(*inputs)


def train(model: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    model.zero_grad()
    model(*inputs).mean().backward()


def median_milliseconds(
    step: Callable[..., object], pair: tuple[nn.Module, nn.Module], inputs: tuple[Tensor, ...]
) -> list[float]:
    """The two models take turns, after one call each to warm up."""
    times: list[list[float]] = [[], []]
    for _ in range(1 + ROUNDS):
        for model, taken in zip(pair, times, strict=True):
            start = time.perf_counter()
            step(model, inputs)
            taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken[1:]) for taken in times]


def main() -> None:
    torch.manual_seed(0)
    print(pyrnn.info())
    for original, inputs in models():
        pair = original.eval(), pyrnn.convert(copy.deepcopy(original))
        expected, actual = (infer(model, inputs) for model in pair)
        difference = (actual - expected).norm() / expected.norm()
        line = f"{type(original).__name__:13} difference {difference:.0e}"
        for step in infer, train:
            before, after = median_milliseconds(step, pair, inputs)
            line += f"  {step.__name__} {before:.0f} -> {after:.0f} ms, {before / after:.2f}x"
        print(line, flush=True)


if __name__ == "__main__":
    main()
