import numpy as np
import pytest

from BiometricNavLib.arrays import numeric_array, positive_number
from BiometricNavLib.errors import InputError


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex64"])
def test_what_a_masked_array_hides_is_never_used(dtype):
    values = np.array([1, -999, 3], dtype)
    np.testing.assert_array_equal(numeric_array("It", np.ma.masked_equal(values, -999)), [1, np.nan, 3])
    assert numeric_array("It", np.ma.masked_array(values)).dtype == dtype


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, 1e300, 1e-300, 10**400, True, None, "fast", [1, 2], 1j])
def test_a_number_that_cannot_be_meant_is_refused_by_name(value):
    with pytest.raises(InputError, match="The rate must"):
        positive_number("The rate", value)
