"""Our own matrix product, against whole numbers, which have one exact product."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from sequoia.capture.inductor import runtime
from sequoia.core.devices import cpu_threads

LAYOUTS = {
    "rows": lambda x: x.contiguous(),
    "columns": lambda x: x.mT.contiguous().mT,
    "spaced": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "inset": lambda x: torch.cat([x, x, x], -1)[..., x.shape[-1] : 2 * x.shape[-1]],
}
layouts = st.sampled_from(sorted(LAYOUTS))


@pytest.fixture(autouse=True, scope="module")
def at_any_size():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "_mkl_lags", lambda: True)
        yield


def product(left, right):
    """The result lies between guards, which a write past its ends would change."""
    shape = (*left.shape[:-1], right.shape[-1])
    padded = torch.full((3, *shape), torch.nan)
    (step,) = runtime.joined(runtime.product_calls(left, right, padded[1]))
    step()
    assert padded[::2].isnan().all()
    return padded[1]


@given(
    st.integers(1, 40), st.integers(1, 300), st.integers(1, 150), layouts, layouts, st.booleans()
)
@example(33, 1025, 129, "rows", "columns", False)
@example(200, 256, 64, "columns", "rows", False)
def test_a_product_is_exact_in_any_size_and_layout(rows, inner, columns, first, second, is_batched):
    random, batch = torch.Generator().manual_seed(0), (3,) * is_batched
    left = torch.randint(-50, 50, (*batch, rows, inner), generator=random)
    right = torch.randint(-50, 50, (*batch, inner, columns), generator=random)
    with cpu_threads(2):
        result = product(LAYOUTS[first](left.float()), LAYOUTS[second](right.float()))
    assert torch.equal(result.long(), left @ right)


@pytest.mark.parametrize("shape", [(301, 200, 70), (70, 200, 301)])
def test_threads_change_no_bit(shape):
    left, right = torch.randn(shape[:2]), torch.randn(shape[1:])
    with cpu_threads(3):
        shared_out = product(left, right)
    with cpu_threads(1):
        assert torch.equal(shared_out, product(left, right))


def test_a_value_that_is_not_finite_spoils_its_own_row_alone():
    left = torch.ones(7, 200)
    left[2, 5] = torch.inf
    assert product(left, torch.ones(200, 3)).isfinite().all(1).tolist() == [1, 1, 0, 1, 1, 1, 1]


def test_other_types_and_empty_products_are_left_to_torch():
    square = torch.ones(2, 2)
    assert not runtime.product_calls(square.double(), square.double(), square.double())
    assert not runtime.product_calls(square[:, :0], square[:0], square)
