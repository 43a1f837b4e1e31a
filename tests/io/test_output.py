from hypothesis import given
from hypothesis import strategies as st

from fbeta.io.output import guarded, unguarded


@given(st.text("'=+-@\t 1a.", max_size=6))
def test_guarding_text_can_be_undone(text):
    assert unguarded(guarded(text)) == text
