"""Names, keys, files and providers' messages are anyone's. They must not drive the terminal."""

import click


def printable(text: str) -> str:
    """One line, with every control character escaped."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else one.encode("unicode_escape").decode() for one in text)


def printable_lines(text: str) -> str:
    """For a traceback, whose line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def say(line: str, *, err: bool = False) -> None:
    click.echo(printable(line), err=err)
