"""Running single passes, through the program of tests/drivers/rewrite.c."""

import onnx

from support import oracle
from support.tool import Tool

SIMPLIFY = ("normalize", "simplify")


class Rewriter(Tool):
    def __init__(self, qtool):
        super().__init__(qtool.binary.with_name("rewrite"), qtool.folder)
        self.numbers = qtool.numbers
        assert self.binary.exists(), f"{self.binary} is missing; run `make unit`"

    def apply(self, model, *steps):
        """The rewritten model. What the program printed is kept in `fingerprint` and `fused`."""
        self.path = self.fresh(".onnx")
        printed = self(self.save_model(model), self.path, *steps).stdout
        self.fingerprint, *self.fused = printed.splitlines()
        return onnx.load(self.path)

    def refusal(self, model, *steps, status=3):
        """The one line that the model is refused with."""
        output = self.fresh(".onnx")
        (line,) = self(self.save_model(model), output, *steps, status=status).stderr.splitlines()
        assert not output.exists()
        return line

    def check(self, model, feeds, *steps, floor=100):
        """Like `apply`, if the result is valid, computes the same, and is a fixed point."""
        again = self.apply(self.apply(model, *steps), *steps)
        result = self.apply(model, *steps)
        assert again == result
        onnx.checker.check_model(result, full_check=True)
        for feed in feeds:
            expected = oracle.run(model, feed, optimize=False)
            assert oracle.worst_sqnr(expected, oracle.run(result, feed, optimize=False)) > floor
        return result


def operators(graph):
    return [node.op_type for node in graph.node]


def attributes(node):
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
