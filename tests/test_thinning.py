"""The quick cases of a thinned test leave out no value."""

from itertools import product

import pytest

from tests.thinning import slow_except, thin_out

TESTS = """
import pytest

@pytest.mark.covering({})
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("size", "options"), [(1, []), (1, [2]), (3, [2])])
@pytest.mark.parametrize("letter", "abcd")
@pytest.mark.parametrize("flag", [False, True])
def test_thinned(flag, letter, size, options, device): ...

@pytest.mark.parametrize("letter", "ab")
@pytest.mark.parametrize("flag", [False, True])
def test_whole(flag, letter): ...
"""


@pytest.mark.parametrize(("together", "count"), [("", 4), ("'flag', 'letter'", 8)])
def test_each_device_keeps_every_value_in_the_fewest_cases(together, count, pytester):
    pytester.makeini("[pytest]\nmarkers =\n covering\n gpu")
    thin_out(items := pytester.getitems(TESTS.format(together)))
    quick = [item.callspec.params for item in items if not item.get_closest_marker("slow")]
    assert sum("device" not in case for case in quick) == 4
    for device in ("cpu", "cuda"):
        cases = [case for case in quick if case.get("device") == device]
        assert len(cases) == count
        assert len({(case["size"], *case["options"]) for case in cases}) == 3
        flags, letters = zip(*((case["flag"], case["letter"]) for case in cases), strict=True)
        assert ({*flags}, {*letters}) == ({False, True}, {*"abcd"})
        assert not together or {*zip(flags, letters, strict=True)} == {*product(flags, letters)}


def test_a_quick_value_that_is_not_among_the_values_is_refused():
    kept, left = slow_except([(1, 2), (3, 4)], (1, 2))
    assert (kept, left.values, left.marks[0].name) == ((1, 2), (3, 4), "slow")
    with pytest.raises(AssertionError):
        slow_except("ab", "c")
