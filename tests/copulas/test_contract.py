import pytest

from tests.copulas.cases import BIVARIATE_COPULAS, ROTATED_COPULAS, TRIVARIATE_COPULAS
from tests.copulas.contract import Contract


class TestFamilies(Contract):
    @pytest.fixture(params=BIVARIATE_COPULAS + ROTATED_COPULAS + TRIVARIATE_COPULAS, ids=repr)
    def copula(self, request):
        return request.param
