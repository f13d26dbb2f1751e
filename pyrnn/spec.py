"""Everything about a layer that a call depends on, apart from its tensors."""

from functools import lru_cache
from typing import NamedTuple

from pyrnn import _C
from pyrnn.variants import STOCK_VARIANTS, GRUVariant, LSTMVariant, Variant


class Spec(NamedTuple):
    """A stack of layers. The two dropouts are zero outside training."""

    mode: str
    variant: LSTMVariant | GRUVariant | None
    input_size: int
    hidden_size: int
    proj_size: int
    bias: bool
    layers: int = 1
    directions: int = 1
    recurrent_dropout: float = 0.0
    weight_dropout: float = 0.0
    zoneout: float = 0.0
    training: bool = False
    recompute: bool = False

    @property
    def equations(self) -> Variant:
        return self.variant or STOCK_VARIANTS[self.mode]

    @property
    def has_stock_cell(self) -> bool:
        return self.equations == STOCK_VARIANTS[self.mode]

    @property
    def is_regularised(self) -> bool:
        return bool(self.recurrent_dropout or self.weight_dropout or self.zoneout)

    @property
    def output_size(self) -> int:
        """Of one direction."""
        return self.proj_size or self.hidden_size

    def layer(self, index: int) -> "Spec":
        """One layer of the stack on its own."""
        inputs = self.directions * self.output_size if index else self.input_size
        return self._replace(input_size=inputs, layers=1)


@lru_cache(maxsize=1024)
def stack_of(spec: Spec) -> _C.Stack:
    """The kernels' description of the layers, which also lists their parameters and states."""
    return _C.Stack(spec.mode.partition("_")[0], spec.equations, *spec[2:])  # type: ignore[arg-type]


def parameter_shapes(spec: Spec) -> list[dict[str, tuple[int, ...]]]:
    """For each layer and direction, the shapes by name, without the names' suffixes."""
    stack = stack_of(spec)
    layers = range(spec.layers)
    return [dict(stack.parameters(layer)) for layer in layers for _ in range(spec.directions)]
