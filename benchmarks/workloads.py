"""The shapes to time: rows of workloads.csv, shapes from the command line and random ones."""

import csv
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GATE_BLOCKS = {"LSTM": 4, "GRU": 3, "RNN": 1}
REQUIRED_SIZES = ("input", "hidden", "batch", "steps")
SIZES = (*REQUIRED_SIZES, "layers", "directions", "proj")

# These bounds keep torch's side of a random shape to about a second a call.
MAX_RANDOM_FLOPS = 20e9
MAX_RANDOM_STATES = 4e6


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    cell: str = "LSTM"
    input: int
    hidden: int
    layers: int = 1
    directions: int = 1
    proj: int = 0
    batch: int
    steps: int
    use: str = "train"

    def __post_init__(self) -> None:
        if self.cell not in GATE_BLOCKS:
            raise ValueError(f"cell must be one of {', '.join(GATE_BLOCKS)}, not {self.cell!r}")
        for size in (*REQUIRED_SIZES, "layers"):
            if getattr(self, size) < 1:
                raise ValueError(f"{size} must be at least 1")
        if self.directions not in (1, 2):
            raise ValueError("directions must be 1 or 2")
        if self.proj and not (self.cell == "LSTM" and 0 < self.proj < self.hidden):
            raise ValueError("proj needs an LSTM and must lie between 0 and hidden")

    @property
    def state_size(self) -> int:
        return self.proj or self.hidden

    @property
    def output_size(self) -> int:
        return self.directions * self.state_size

    def layer_arguments(self) -> dict[str, Any]:
        return {
            "input_size": self.input,
            "hidden_size": self.hidden,
            "num_layers": self.layers,
            "bidirectional": self.directions == 2,
            **({"proj_size": self.proj} if self.proj else {}),
        }

    def flops(self, real_steps: int) -> int:
        """Counts the matrix products alone. Backward has two for each one of forward."""
        inputs = self.input + (self.layers - 1) * self.output_size
        columns = inputs + self.layers * self.state_size
        weights = self.hidden * (GATE_BLOCKS[self.cell] * columns + self.layers * self.proj)
        return 2 * weights * self.directions * real_steps * (3 if self.use == "train" else 1)


def from_fields(fields: dict[str, str]) -> Workload:
    typed: dict[str, Any] = {
        key: int(value) if key in SIZES else value for key, value in fields.items()
    }
    return Workload(**typed)


def table_workloads() -> list[Workload]:
    """The rows of workloads.csv that are meant for a CPU too."""
    with Path(__file__).with_name("workloads.csv").open(newline="", encoding="utf-8") as file:
        return [
            from_fields({key: row[key] for key in ("name", "cell", "use", *SIZES)})
            for row in csv.DictReader(file)
            if row["device"] == "any"
        ]


def parse_shape(text: str, name: str, use: str) -> Workload:
    """Reads `cell=GRU,input=64,hidden=128,batch=32,steps=100`."""
    fields = dict(field.partition("=")[::2] for field in text.split(","))
    keys = ("cell", *SIZES)
    if unknown := [key for key in fields if key not in keys]:
        raise ValueError(f"a shape has no {unknown[0]!r}; its keys are {', '.join(keys)}")
    if missing := [key for key in REQUIRED_SIZES if key not in fields]:
        raise ValueError(f"the shape lacks {', '.join(missing)}")
    return from_fields({**fields, "name": name, "use": use})


def random_workloads(count: int, seed: int, use: str) -> list[Workload]:
    """Log-uniform shapes that nobody tuned for, with the three cells in turn."""
    generator = random.Random(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    cells = list(GATE_BLOCKS)
    workloads: list[Workload] = []
    while len(workloads) < count:
        cell = cells[len(workloads) % len(cells)]
        hidden = log_uniform(4, 700)
        projected = cell == "LSTM" and generator.random() < 0.2
        shape = Workload(
            name=f"random-{len(workloads)}",
            cell=cell,
            input=log_uniform(4, 700),
            hidden=hidden,
            layers=log_uniform(1, 3),
            directions=generator.choice((1, 2)),
            proj=log_uniform(max(1, hidden // 8), hidden - 1) if projected else 0,
            batch=log_uniform(1, 400),
            steps=log_uniform(5, 400),
            use=use,
        )
        steps = shape.batch * shape.steps
        states = steps * shape.hidden * shape.layers * shape.directions
        if shape.flops(steps) <= MAX_RANDOM_FLOPS and states <= MAX_RANDOM_STATES:
            workloads.append(shape)
    return workloads
