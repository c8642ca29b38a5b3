"""Seeing the feeds that qtool makes of data, through a model that copies its inputs."""

import json

import numpy as np

from support.builder import Builder


def echo(**inputs):
    """`echo(x=[1, 4], ids=(np.int64, ["batch", 8]))` has the outputs x_out and ids_out."""
    net = Builder()
    for name, declared in inputs.items():
        dtype, shape = declared if isinstance(declared, tuple) else (np.float32, declared)
        copy = net.Identity(net.input(name, shape, dtype), outputs=[f"{name}_out"])
        net.output(copy, len(shape), dtype)
    return net.model()


class Reading:
    """What `qtool run` made of the data: `feeds` in order, `stderr`, and `reading["x"]`."""

    def __init__(self, qtool, model, data, *words, status=0, **options):
        output = qtool.fresh()
        if options:
            words = (*words, "-c", qtool.save_text(json.dumps({"data": options})))
        model = qtool.save_model(model)
        done = qtool("run", model, "-d", data, "-o", output, *words, status=status)
        self.stderr, self.status = done.stderr, done.returncode
        files = sorted(output.glob("*.npz")) if output.is_dir() else [output] * output.exists()
        self.feeds = [
            {name.removesuffix("_out"): array for name, array in np.load(path).items()}
            for path in files
        ]

    def __getitem__(self, name):
        """The input's feeds, joined along the first axis."""
        return np.concatenate([feed[name] for feed in self.feeds])

    def says(self, *parts):
        return all(part in self.stderr for part in parts)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
