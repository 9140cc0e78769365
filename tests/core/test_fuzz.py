import pytest

from tests.core.fuzzing import SUBJECTS, check


@pytest.mark.slow
@pytest.mark.parametrize("first", range(len(SUBJECTS)), ids=[str(each) for each in SUBJECTS])
def test_grouping_never_matters_and_no_text_is_lost(first):
    for number in range(first, 250 * len(SUBJECTS), len(SUBJECTS)):
        check(number)
