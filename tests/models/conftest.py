from functools import partial

import pytest

from tests.models.wire import line_to


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def line(streamed):
    return partial(line_to, streamed=streamed)
