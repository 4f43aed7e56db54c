"""A call as a torch function of just those values that autograd or JAX follows."""

from collections.abc import Sequence

from torch import Tensor

from qdp_plugins.bridges.frameworks import Array, framework_of
from qdp_plugins.simulation.call import Call, find_call


class Followed:
    """JAX keeps this for as long as compiled code, so it holds the other values and none of the followed ones."""

    def __init__(self, call: Call, values: Sequence[Array]) -> None:
        self.call, numbers = call, dict[int, int]()
        self.places = {  # of the followed values. An array that is given twice is followed once.
            k: numbers.setdefault(id(value), len(numbers))
            for k, value in enumerate(values)
            if framework_of(value) != "numpy"
        }
        self.constants = [None if k in self.places else value for k, value in enumerate(values)]

    def arrays(self, values: Sequence[Array]) -> list[Array]:
        return list({number: values[k] for k, number in self.places.items()}.values())

    def values(self, arrays: Sequence[Array]) -> list[Array]:
        values = list(self.constants)
        for k, number in self.places.items():
            values[k] = arrays[number]
        return values

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        """On the tensors' own device."""
        call, values = self.call, self.values(tensors)
        return find_call(call.layout.program, values, call.settings._replace(dtype=call.target.dtype)).results(values)
