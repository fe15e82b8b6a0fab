import pytest

from tests.released.stored import RELEASES


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.folder)
def release(request):
    return request.param


@pytest.fixture
def promised(release):
    return release.read_json("surface.json")
