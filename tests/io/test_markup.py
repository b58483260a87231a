"""Users' text comes out of a Markdown parser as it went in."""

import numpy as np
import pytest
from markdown_it import MarkdownIt

from lstd_jax.io.markup import code_block, verbatim
from lstd_jax.io.report import markdown_table

PARSER = MarkdownIt().enable(["table", "strikethrough"])
PIECES = [*"ab1é _*`|\\<>[]()!#~$-+.,=", "```", "&amp;", "<b>", "](x)"]


def texts(pieces):
    random = np.random.default_rng(0)
    return ["".join(random.choice(pieces, random.integers(1, 7))) for _ in range(1000)]


def test_any_text_stays_text_in_a_heading_a_sentence_and_a_cell():
    for text in filter(str.strip, texts(PIECES)):
        safe = verbatim(text)
        tokens = PARSER.parse(f"# {safe}\n\nAt {safe}.\n\n{markdown_table([safe], [[safe]])}")
        lines = [token.children for token in tokens if token.type == "inline"]
        assert {each.type for line in lines for each in line} <= {"text", "code_inline"}
        shown = ["".join(each.content for each in line) for line in lines]
        assert shown == [text, f"At {text}.", text, text]


def test_any_text_stays_within_its_block():
    for text in texts(["`", "```", "~~~", "\n", "\n", " ", "a"]):
        (token,) = PARSER.parse(code_block(text, "toml"))
        assert token.content == text + "\n"


@pytest.mark.parametrize(
    ("text", "written"),
    [
        *((x, x) for x in ["hopworld_elm", "1e-06", "size = 8, shift = -0.5"]),
        ("a\n# b\x1b\udce9", r"`a\n# b\x1b\udce9`"),
    ],
)
def test_ordinary_names_stay_bare_and_control_characters_show(text, written):
    assert verbatim(text) == written
