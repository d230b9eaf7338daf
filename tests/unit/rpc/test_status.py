import pytest

from bulkhead import errors
from bulkhead.rpc.status import status_of

KINDS = [kind for kind in errors.BulkheadError.__subclasses__() if kind.__module__ == errors.__name__]


@pytest.mark.parametrize("kind", KINDS)
def test_a_subclass_of_an_error_gets_its_parents_code_and_keeps_its_message(kind):
    grandchild = type("Grandchild", (type("Child", (kind,), {}),), {})
    assert status_of(grandchild("why")) == status_of(kind("why"))
    assert status_of(kind("why"))[1] == "why"
