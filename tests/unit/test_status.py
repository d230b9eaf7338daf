import pytest

from bulkhead import errors
from bulkhead.rpc.status import status_of


@pytest.mark.parametrize("kind", errors.BulkheadError.__subclasses__())
def test_a_subclass_of_an_error_gets_its_parents_code_and_keeps_its_message(kind):
    grandchild = type("Grandchild", (type("Child", (kind,), {}),), {})
    assert status_of(grandchild("why")) == status_of(kind("why"))
    assert status_of(kind("why"))[1] == "why"
