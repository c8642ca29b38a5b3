"""A reader of statistics files, written from docs/formats.md."""

import io
import struct
import zlib
from types import SimpleNamespace

import numpy as np
from onnx import helper

HEADER = "model data settings max_feeds shard shards keep_feeds keep_bytes finished file index"
BODY_START = 12 + 8 * len(HEADER.split())


def sealed(contents):
    """The bytes of a file, with their checksum made right."""
    return bytes(contents[:-4]) + struct.pack("<I", zlib.crc32(contents[:-4]))


def window(end):
    return max(1, (int(np.float32(end).view(np.uint32)) >> 23 & 255) - 15)


class Reader(io.BytesIO):
    def fixed(self):
        return int.from_bytes(self.read(8), "little")

    def number(self):
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def text(self):
        return b"".join(iter(lambda: self.read(1), b"\0")).decode()

    def ranges(self, count):
        return np.frombuffer(self.read(8 * count), "<f4").reshape(count, 2)

    def identity(self):
        position = self.number(), self.number()
        return SimpleNamespace(position=position, hash=self.fixed(), origin=self.text())

    def side(self, end):
        counts = []
        while len(counts) < window(end) + 8192:
            counts.append(self.number())
            counts += [] if counts[-1] else [0] * self.number()
        return np.array(counts)

    def value(self, feeds):
        value = SimpleNamespace(elements=self.number(), left_out=self.number())
        if value.left_out < value.elements:
            value.min, value.max = self.ranges(1)[0]
            value.channels = self.ranges(max(self.number() - 1, 0))
            value.feeds = self.ranges(feeds)
            value.sides = self.side(max(value.max, 0)), self.side(min(value.min, 0))
        return value

    def tensor(self):
        dtype = helper.tensor_dtype_to_np_dtype(self.number())
        shape = [self.number() for _ in range(self.number())]
        return np.frombuffer(self.read(dtype.itemsize * int(np.prod(shape))), dtype).reshape(shape)


def read_statistics(path, inputs=1):
    contents = path.read_bytes()
    assert contents == sealed(contents)
    reader = Reader(contents[:-4])
    assert reader.read(12) == b"QTSTATS\n\1\0\0\0"
    stats = SimpleNamespace(**{name: reader.fixed() for name in HEADER.split()}, kept=[])
    stats.feeds = [(reader.identity(), reader.number())[0] for _ in range(reader.number())]
    stats.values = {reader.text(): reader.value(len(stats.feeds)) for _ in range(reader.number())}
    stats.is_cut, stats.cut = reader.number(), reader.fixed()
    for _ in range(reader.number()):
        stats.kept.append(reader.identity())
        stats.kept[-1].inputs = [reader.tensor() for _ in range(inputs)]
    assert not reader.read()
    return stats
