import pytest

from backtrail.redact.redactor import Redactor
from backtrail.settings import Settings


@pytest.fixture(scope="module")
def redactor():
    return Redactor(Settings(redact_key="test"))
