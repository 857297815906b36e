"""Names, keys, files and providers' messages are anyone's. They must not drive the terminal."""

import re

import click


def printable(text: str) -> str:
    """One line, with every control character escaped."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else one.encode("unicode_escape").decode() for one in text)


def printable_lines(text: str) -> str:
    """For a traceback, whose line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def without_keys(text: str) -> str:
    """Any part of a URL may hold a key. One lands in a wrong place when a variable before it is empty."""
    return re.sub(r"://\S*?(?=['\")]*(\s|$))", "://...", text)


def say(line: str, *, err: bool = False) -> None:
    click.echo(printable(line), err=err)
