import pytest
import torch
from hypothesis import settings

import rlgumbel

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["GumbelAC", "GumbelSAC"])
def algorithm(request):
    return getattr(rlgumbel, request.param)
