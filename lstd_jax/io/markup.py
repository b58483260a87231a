"""Users' text in Markdown, where it must show as it is."""

import re

# Words and numbers, joined in ways that no dialect of Markdown acts on.
_INERT = re.compile(r"-?[^\W_]+(?:(?:[ _+-]|, | = |\.(?=\d))-?[^\W_]+)*")
# Control characters, line breaks, and what stands for the bytes of a file name that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with Python's escape for each character that would not show."""
    return _UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], text)


def verbatim(text: str) -> str:
    """`text` for a heading, a sentence or a cell: in a code span, if it could be read as markup."""
    return text if _INERT.fullmatch(text) else code_span(text)


def code_span(text: str) -> str:
    """`text` as code within a line."""
    text, fence = printable(text), _fence(text, 1)
    # Markdown strips one space from each end.
    padding = " " * (not text or "`" in text or text[0] == text[-1] == " ")
    return f"{fence}{padding}{text}{padding}{fence}"


def code_block(text: str, language: str) -> str:
    """`text` as a paragraph of code."""
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _fence(text: str, least: int) -> str:
    """More backticks than the text has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
