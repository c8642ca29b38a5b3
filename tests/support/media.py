"""Writing photos and sound byte by byte, also in ways that no library would."""

import struct
import wave
import zlib

import numpy as np
from PIL import Image


def noise(width=61, height=45, channels=3):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, channels), np.uint8)
    return Image.fromarray(pixels)


def middle(image, width, height):
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def png_chunk(chunk):
    return struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))


def png(width, height, depth, colour, interlace, rows):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows))]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, [*chunks, b"IEND"]))


def write_wave(path, frames, rate=8000):
    with wave.open(str(path), "wb") as file:
        file.setparams((frames.shape[1], frames.itemsize, rate, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    return path


def checksum(data, polynomial, bits):
    total = 0
    for byte in data:
        total ^= byte << bits - 8
        for _ in range(8):
            total = total << 1 ^ (polynomial if total >> bits - 1 else 0)
    return total.to_bytes(bits // 8)


def streamed_flac(samples):
    """Mono at 8 kHz in one frame, without the length, as an encoder writes it to a pipe."""
    about = struct.pack(">HH6xQ16x", len(samples), len(samples), 8000 << 44 | 15 << 36)
    frame = b"\xff\xf8\x70\x08\0" + struct.pack(">H", len(samples) - 1)
    frame += checksum(frame, 0x107, 8) + b"\2" + samples.astype(">i2").tobytes()
    return b"fLaC\x80\0\0\x22" + about + frame + checksum(frame, 0x18005, 16)
