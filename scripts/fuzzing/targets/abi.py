"""A declaration is refused or makes an event, and data that it decodes is the standard encoding."""

from eth_abi.abi import decode, encode
from eth_abi.grammar import parse

from shardstore import InputError, evm


def seeds() -> list[bytes]:
    """A declaration, a line break, and two bytes for each word of data."""
    return [
        b"A(uint8 a, address indexed b, int24 c, bytes3 d, fixed e)\n\0\1\1\xfe\2\7\0\5",
        b"event B(string a, (bool, uint16[])[] b);\n\0\x40\0\x80\0\1\2a\0\1\0\x20\0\1\0\x40\0\1\0\7",
        b"C(bytes[2] a) anonymous\n\0\x20\0\x40\0\x60\0\0\0\1\3x",
        b'[{"type":"event","name":"D","inputs":[{"type":"tuple[1]","components":[{"type":"int"}]}]}]\n\0\1',
    ]


def _word(kind: int, value: int) -> bytes:
    """Small, negative, left-aligned, without its padding, or of two bytes."""
    one = bytes([value])
    forms = one.rjust(32, b"\0"), one.rjust(32, b"\xff"), one.ljust(32, b"\0"), one
    return forms[kind] if kind < len(forms) else bytes([kind - len(forms), value]).rjust(32, b"\0")


def check(data: bytes) -> None:
    declaration, _, words = data.partition(b"\n")
    try:
        event = evm.Event(declaration.decode(errors="replace"))
    except InputError:
        return
    encoded = b"".join(map(_word, words[::2], words[1::2]))
    first = (event.topic,) if event.topic else ()
    for indexed in range(5 - len(first)):
        log = evm.Log(1, "0x" + "11" * 20, first + ("0x" + "00" * 32,) * indexed, encoded)
        if event.decode([log]) and not indexed and encoded:
            types = event.signature[event.signature.index("(") :].replace("string", "bytes")
            members = [member.to_type_str() for member in parse(types).components]
            padded = encoded + bytes(-len(encoded) % 32)
            if encode(members, decode(members, padded)) != padded:
                raise AssertionError(f"{encoded.hex()} is not the standard encoding of {types}")
