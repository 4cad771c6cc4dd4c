"""Small, valid images that differ from each other."""

import base64
import struct
import zlib


def png(shade=0, size=2):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes([shade, 90, 160]) * size) * size, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def encoded(data):
    return base64.b64encode(data).decode()


def data_url(data, kind="image/png"):
    return f"data:{kind};base64,{encoded(data)}"


def picture_rows(folder, count=20):
    """Tasks that differ only in their image, whose file name gives the answer away."""
    (folder / "photos").mkdir(parents=True)
    for shade in range(count):
        (folder / "photos" / f"shade_{shade}.png").write_bytes(png(shade))
    question = "How much red is in this picture?"
    return [{"question": question, "image": f"photos/shade_{n}.png", "answer": str(n)} for n in range(count)]


def seeing(body):
    """A model that knows each picture's shade, but buries it in words until it is told to mark the answer."""
    shade = next(n for n in range(256) if encoded(png(n)) in str(body["messages"][-1]))
    return f"Answer: {shade}" if "Answer:" in str(body["messages"][0]) else f"I make that {shade} in all"
