import pytest

from kanfif_edge.bundle.folder import Bundle


@pytest.fixture(scope="session")
def known(cyclone_bundle):
    """Eight samples, and what PyTorch gives for them."""
    return Bundle(cyclone_bundle).reference()


@pytest.fixture
def samples(known):
    """The same samples, one by one, as copies that a test may change."""
    count = len(known.inputs["track"])
    return [{name: array[[index]] for name, array in known.inputs.items()} for index in range(count)]
