"""Writing photos and sound byte by byte, also in ways that no library would."""

import struct
import wave
import zlib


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
