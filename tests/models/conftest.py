import pytest
import torch


@pytest.fixture(autouse=True)
def _one_thread():
    """These tensors are tiny, and on a busy machine torch's threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
