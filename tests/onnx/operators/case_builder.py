"""Functions that build the operator cases in cases/.

An operand is an `Input`, a `Weight`, another `Node`, `None` for an omitted input, or a number, list or array. The last
three become initializers, which are int64 or float32 unless the operand is an array.
"""

import dataclasses
import typing

import ml_dtypes  # It also registers the names of the narrow dtypes with NumPy.
import numpy as np

MS = "com.microsoft."


@dataclasses.dataclass
class Input:
    """A graph input. `generate` takes a random generator and returns the array."""

    label: str
    generate: typing.Callable


@dataclasses.dataclass
class Weight:
    """An initializer whose array `source` generates."""

    source: Input


def make_floats(*shape, low=-2, high=2, dtype="float32"):
    return Input(f"{dtype}{list(shape)}", lambda rng: rng.uniform(low, high, shape).astype(dtype))


def make_positive_floats(*shape, dtype="float32"):
    return make_floats(*shape, low=0.25, high=1, dtype=dtype)


def make_ints(*shape, low=0, high=2, dtype="int64"):
    """Returns an input of integers from `low` up to, but not including, `high`."""
    return Input(f"{dtype}{list(shape)}", lambda rng: rng.integers(low, high, shape).astype(dtype))


def make_bools(*shape):
    return make_ints(*shape, dtype="bool")


def make_quants(*shape, dtype="uint8"):
    """Returns an input of integers that span the range of `dtype`."""
    limits = ml_dtypes.iinfo(dtype)
    return make_ints(*shape, low=int(limits.min), high=int(limits.max) + 1, dtype=dtype)


def make_input(values, dtype="int64"):
    """Returns an input whose elements are `values`."""
    return Input(f"{dtype} {values}", lambda _: np.array(values, dtype))


@dataclasses.dataclass
class Node:
    op_type: str
    inputs: tuple
    attributes: dict
    output_count: int = 1
    omitted_outputs: tuple = ()
    """The indices of the outputs that have no name."""
    opset: int = 21
    use_reference: bool = False
    """Whether onnx.reference computes the expected outputs, for a case that ONNX Runtime cannot run."""
    equivalent: "Node | None" = None
    """A node of the same inputs that computes the expected outputs, for an operator that no reference implements."""
    tolerance: float = 0
    """The absolute error that is allowed in addition to rounding."""
    step_counts: dict | None = None
    """The expected number of plan steps by kernel family, when the shapes are static."""
    moments: list | None = None
    """The expected mean and standard deviation of a random output, whose elements are not compared."""
    expected_error: str = ""
    """A regular expression for the error message that is expected instead of outputs."""

    def describe(self):
        """Returns the name of the case, which also seeds its random generator."""

        def format_operand(operand):
            if isinstance(operand, Node):
                return operand.describe()
            if isinstance(operand, Weight):
                return f"weight {operand.source.label}"
            return operand.label if isinstance(operand, Input) else str(np.asarray(operand).tolist())

        parts = [*map(format_operand, self.inputs), *(f"{name}={value}" for name, value in self.attributes.items())]
        return f"{self.op_type}-{self.opset}({', '.join(' '.join(part.split()) for part in parts)})"


@dataclasses.dataclass(repr=False)
class Subgraph:
    """A graph attribute that has no inputs and returns `output`. Its inputs and weights are in the main graph."""

    output: Node

    def __repr__(self):
        return self.output.describe()


@dataclasses.dataclass
class Function(Node):
    """A call to a model-local function. `build_body` takes one operand per input, and returns the function's output."""

    build_body: typing.Callable | None = None


def make_node(op_type, *inputs, **options):
    """Returns a `Node`. Each of `options` that is not one of its fields is an attribute."""
    fields = {field.name: options.pop(field.name) for field in dataclasses.fields(Node) if field.name in options}
    return Node(op_type, inputs, options, **fields)
