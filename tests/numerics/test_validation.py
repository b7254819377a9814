"""The shared argument validators."""

import numpy as np
import pytest

from sklar.core.validation import (
    to_real_array,
    validate_choice,
    validate_integer,
    validate_positive,
    validate_probability,
    validate_sample_weights,
)


@pytest.mark.parametrize("check", [validate_integer, validate_positive, validate_probability])
@pytest.mark.parametrize("value", [None, "1", [0.05, 0.01], np.ones(2), np.nan, np.inf, -1, 1j])
def test_invalid_number_raises_with_argument_name(check, value):
    with pytest.raises(ValueError, match="alpha must be"):
        check(value, "alpha")


def test_numbers_convert_to_built_in_types():
    assert type(validate_integer(1e6, "n")) is type(validate_integer(np.uint8(3), "n")) is int
    assert (
        validate_probability(np.array(0.25), "alpha") == validate_positive(np.float32(0.25), "size") == 0.25
    )
    assert validate_positive(0, "noise", allow_zero=True) == 0


def test_invalid_choice_lists_the_valid_ones():
    with pytest.raises(ValueError, match="one of aic, bic"):
        validate_choice(["aic"], "criterion", {"aic": 1, "bic": 2})


def test_masked_entries_become_nan():
    values = to_real_array(np.ma.masked_equal([2**24 + 1, -99], -99), "values")
    np.testing.assert_array_equal(values, [2**24 + 1, np.nan])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], r"shape \(3,\), not \(2,\)"),
        ([1, -2, 1], r"weights\[1\] is -2"),
        ([1, 1, np.nan], r"weights\[2\] is nan"),
        ([0, 0, 0], "all zero"),
        ([1e308, 1e308, 1], "finite sum"),
        (["a", "b", "c"], "real numbers"),
    ],
)
def test_invalid_sample_weights_name_the_cause(weights, message):
    with pytest.raises(ValueError, match=message):
        validate_sample_weights(weights, 3)
