"""Ed25519 keys and signed checkpoints, in the C2SP formats `signed-note` and `tlog-checkpoint`."""

import os
from base64 import b64decode, b64encode
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from coadapt_kernel.files import replace
from coadapt_kernel.wire import Malformed, compact

ED25519 = b"\x01"


def statement(purpose: str, *parts: object) -> bytes:
    """The bytes to sign. A signature made for one purpose is useless for another, or for a checkpoint."""
    return compact(["coadapt/1", purpose, *parts]).encode()


def encode(data: bytes) -> str:
    return b64encode(data).decode()


@dataclass(frozen=True)
class PublicKey:
    """Written as `name+id+key`."""

    name: str
    key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            name, identifier, material = text.strip().split("+", 2)
            data = b64decode(material, validate=True)
        except ValueError:
            raise Malformed("A public key must read name+id+key, as in operator.pub.") from None
        public = cls(name, data[1:])
        if data[:1] != ED25519 or len(data) != 33 or identifier != public.id.hex():
            raise Malformed("The public key is damaged: it does not match its own id. Copy it again.")
        return public

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + ED25519 + self.key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encode(ED25519 + self.key)}"

    def signed(self, message: bytes, signature: str) -> bool:
        try:
            VerifyKey(self.key).verify(message, b64decode(signature, validate=True))
        except (CryptoError, ValueError):
            return False
        return True


class PrivateKey:
    def __init__(self, name: str, seed: bytes | None = None) -> None:
        self._key = SigningKey(os.urandom(32) if seed is None else seed)
        self.public = PublicKey(name, bytes(self._key.verify_key))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            _, _, name, _, material = path.read_text(encoding="utf-8").strip().split("+", 4)
            return cls(name, b64decode(material, validate=True)[1:])
        except OSError as error:
            raise Malformed(f"Cannot read the key {path}: {error.strerror}. Put it back there.") from None
        except (CryptoError, ValueError):
            raise Malformed(f"{path} is not a private key. Restore it from your copy.") from None

    def save(self, path: Path) -> None:
        material = encode(ED25519 + bytes(self._key))
        replace(path, f"PRIVATE+KEY+{self.public.name}+{self.public.id.hex()}+{material}\n".encode(), 0o600)

    def sign(self, message: bytes) -> str:
        return encode(self._key.sign(message).signature)


@dataclass(frozen=True)
class Checkpoint:
    """A signed claim that the log named `origin` had this root when it had `size` entries."""

    origin: str
    size: int
    root: bytes
    signatures: tuple[str, ...] = ()

    @classmethod
    def parse(cls, note: str) -> Self:
        try:
            body, signatures = note.replace("\r\n", "\n").split("\n\n", 1)
            origin, size, root = body.split("\n")
            return cls(origin, int(size), b64decode(root, validate=True), tuple(signatures.splitlines()))
        except ValueError:
            raise Malformed("A checkpoint must hold an origin, a size, a root and a signature.") from None

    @property
    def body(self) -> str:
        return f"{self.origin}\n{self.size}\n{encode(self.root)}\n"

    def note(self, key: PrivateKey) -> str:
        signature = key.public.id + b64decode(key.sign(self.body.encode()))
        return f"{self.body}\n\N{EM DASH} {key.public.name} {encode(signature)}\n"

    def signed_by(self, key: PublicKey) -> bool:
        for line in self.signatures:
            try:
                data = b64decode(line.removeprefix(f"\N{EM DASH} {key.name} "), validate=True)
            except ValueError:
                continue  # Somebody else's signature, such as a witness's.
            if data[:4] == key.id and key.signed(self.body.encode(), encode(data[4:])):
                return self.origin == key.name
        return False
