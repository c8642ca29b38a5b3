"""Many small operator cases in one model, so that one run of each side checks them all."""

import numpy as np
from onnx import helper

from support import oracle
from support.builder import Builder


class Bundle(Builder):
    def __init__(self, opset, seed=0):
        super().__init__(opset, seed)
        self.feed, self.labels = {}, {}

    def given(self, array):
        """An input of the model with this value."""
        array = np.asarray(array)
        name = f"input{len(self.feed)}"
        self.feed[name] = array
        return self.input(name, array.shape, array.dtype)

    def sample(self, shape, dtype=np.float32):
        """Small values, both signs where the type has them, with ties among integers."""
        kind = np.dtype(dtype).kind
        if kind == "f":
            return np.asarray(self.random.standard_normal(shape) * 2, dtype)
        low, high = {"i": (-9, 10), "u": (0, 19), "b": (0, 2)}[kind]
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def shape(self, least_rank=1, smallest=1):
        rank = self.random.integers(least_rank, 5)
        return [int(size) for size in self.random.integers(smallest, 6, rank)]

    def keep(self, *values, label=""):
        """Makes outputs whose types are left to the runtime."""
        for value in values:
            self.outputs.append(helper.make_empty_tensor_value_info(value))
            self.labels[value] = label or value

    def case(self, op_type, *arrays, outputs=1, **attributes):
        """One node on inputs of its own; None leaves an input out. Returns its first output."""
        inputs = ["" if array is None else self.given(array) for array in arrays]
        names = [f"result{len(self.outputs) + index}" for index in range(outputs)]
        self.node(op_type, *inputs, outputs=names, **attributes)
        shown = [a if np.size(a) < 9 else np.shape(a) for a in arrays]
        self.keep(*names, label=f"{op_type} {shown} {attributes}")
        return names[0]

    def check(self, qtool, expected=None):
        """Compares with the given arrays, or else with ONNX Runtime's."""
        model = self.model()
        expected = expected or oracle.run(model, self.feed, optimize=False)
        actual = qtool.run(model, self.feed)
        assert actual.keys() == expected.keys()
        for name, wanted in expected.items():
            options = {"err_msg": self.labels[name], "strict": True}
            if wanted.dtype.kind == "f":
                slack = 2e-3 if wanted.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(actual[name], wanted, slack, slack, **options)
            else:
                np.testing.assert_array_equal(actual[name], wanted, **options)

    def failure(self, qtool, status):
        """The one line that `qtool run` ends with."""
        model, data = qtool.save_model(self.model()), qtool.save_feeds([self.feed])
        done = qtool("run", model, "-d", data, "-o", qtool.fresh(".npz"), status=status)
        (line,) = done.stderr.splitlines()
        return line
