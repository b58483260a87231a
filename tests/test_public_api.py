from tests.public_api import LIST, describe


def test_public_names_and_signatures_match_the_committed_list():
    listed = LIST.read_text(encoding="utf-8")
    assert describe() == listed, "the public API changed; if that is meant, run `make api`"
