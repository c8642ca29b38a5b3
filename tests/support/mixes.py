"""Many independent nodes in one model, so that one run checks a whole mix of attributes."""

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator

from support import oracle
from support.builder import Builder


class Mix(Builder):
    def __init__(self, opset=22, **options):
        super().__init__(opset, **options)
        self.feed = {}

    def fed(self, array):
        name = f"input{len(self.feed)}"
        self.feed[name] = array
        return self.input(name, array.shape, array.dtype)

    def fed_or_stored(self, array):
        return self.fed(array) if self.chance(0.3) else array

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, low, high, count=None):
        return self.random.integers(low, high + 1, count).tolist()

    def codes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.random.integers(limits.min, limits.max + 1, shape, dtype))

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.03, shape), self.dtype)

    def keep(self, *values):
        self.outputs += [helper.make_empty_tensor_value_info(value) for value in values]

    def reference(self):
        """The outputs by name, from ONNX's own evaluator."""
        evaluator = ReferenceEvaluator(self.model())
        return dict(zip(evaluator.output_names, evaluator.run(None, self.feed), strict=True))

    def check(self, qtool, tolerance=1e-4, steps=0, expected=None):
        """Against ONNX Runtime by default. A few integers may be off by `steps`."""
        model = self.model()
        if expected is None:
            expected = oracle.run(model, self.feed, optimize=False)
        actual = qtool.run(model, self.feed)
        makers = {output: node for node in self.nodes for output in node.output}
        assert len(expected) == len(self.outputs) > 0
        for name, wanted in expected.items():
            found, where = actual[name], helper.printable_node(makers[name])
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), where
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=where)
            else:
                np.testing.assert_allclose(found, wanted, 0, steps, err_msg=where)
                assert np.count_nonzero(found != wanted) <= 1 + wanted.size // 100, where

    def check_same_bits(self, qtool):
        model, data = qtool.save_model(self.model()), qtool.save_feeds([self.feed]) / "0000.npz"
        results = []
        sets = {"portable": 1, "neon": 2, "avx2": 3, "avx512": 1, "avx512vnni": 2}
        for kernels, threads in sets.items():
            output = qtool.fresh(".npz")
            words = "run", model, "-d", data, "-o", output, "-j", threads
            done = qtool(*words, status=None, env={"QTOOL_ISA": kernels})
            if "this CPU cannot run" not in done.stderr:
                results.append({name: array.tobytes() for name, array in np.load(output).items()})
        assert results and all(result == results[0] for result in results)

    def check_refusal(self, qtool, message, status=3):
        data = qtool.save_feeds([self.feed]) / "0000.npz"
        model = qtool.save_model(self.model())
        done = qtool("run", model, "-d", data, "-o", qtool.fresh(".npz"), status=status)
        assert message in done.stderr and self.nodes[-1].name in done.stderr


def window(mix, rank, dilates=True):
    """Random attributes, and the spatial shape of an input that they fit."""
    kernel = mix.between(1, 4 if rank < 3 else 2, rank)
    attributes = {"kernel_shape": kernel, "strides": mix.between(1, 3, rank)}
    if mix.chance(0.3):
        attributes["auto_pad"] = mix.pick("VALID", "SAME_UPPER", "SAME_LOWER")
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
    else:
        attributes["pads"] = [mix.between(0, size - 1) for size in kernel * 2]
        if dilates:
            attributes["dilations"] = mix.between(1, 2, rank)
    image = [2 * size + mix.between(0, (70, 24, 4)[rank - 1]) for size in kernel]
    if kernel[-1] == 1 and mix.chance():
        image[-1] = 1
    return attributes, image
