"""Building small models with seeded weights."""

import itertools

import numpy as np
from onnx import helper, numpy_helper


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Builder:
    """`net.Conv(x, net.weight(8, 3, 3, 3), pads=[1] * 4)` adds a node and returns its output.

    An array among the inputs becomes an initializer. `name`, `domain` and `outputs` (a count or a
    list of names) describe the node; other keywords are its attributes.
    """

    def __init__(self, opset=17, seed=0, dtype=np.float32):
        self.opset, self.dtype = opset, dtype
        self.random = np.random.default_rng(seed)
        self.numbers = itertools.count()
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self.domains = set()

    def subgraph(self):
        """A builder whose names do not clash with this one's."""
        inner = Builder(self.opset, dtype=self.dtype)
        inner.random, inner.numbers, inner.domains = self.random, self.numbers, self.domains
        return inner

    def input(self, name, shape, dtype=None):
        self.inputs.append(declare(name, dtype or self.dtype, shape))
        return name

    def output(self, value, rank, dtype=None):
        self.outputs.append(declare(value, dtype or self.dtype, [None] * rank))
        return value

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(self.dtype)

    def weight(self, *shape):
        """Scaled so that a layer roughly keeps the size of its input."""
        return (self.normal(*shape) / np.sqrt(np.prod(shape[1:]))).astype(self.dtype)

    def constant(self, array, name=None):
        name = name or f"constant{next(self.numbers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op_type, *inputs, name=None, domain="", outputs=1, **attributes):
        number = next(self.numbers)
        if isinstance(outputs, int):
            outputs = [f"{op_type.lower()}{number}_{index}" for index in range(outputs)]
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = f"{op_type.lower()}{number}" if name is None else name
        self.nodes.append(
            helper.make_node(op_type, names, outputs, name, None, domain, **attributes)
        )
        self.domains |= {domain} - {""}
        return outputs[0] if len(outputs) == 1 else outputs

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **options: self.node(op_type, *inputs, **options)

    def graph(self):
        name = f"graph{next(self.numbers)}"
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.initializers)

    def model(self, **options):
        default = [helper.make_opsetid("", self.opset)]
        options.setdefault("ir_version", max(4, helper.find_min_ir_version_for(default)))
        others = [helper.make_opsetid(domain, 1) for domain in sorted(self.domains)]
        return helper.make_model(self.graph(), opset_imports=default + others, **options)

    def feeds(self, count):
        """Normal values for every input, with 1 for each dynamic dimension."""

        def sample(value):
            tensor = value.type.tensor_type
            shape = [dim.dim_value or 1 for dim in tensor.shape.dim]
            return self.normal(*shape).astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))

        return [{value.name: sample(value) for value in self.inputs} for _ in range(count)]
