import pytest
from emulation.nvml import Card, fake_nvml


@pytest.fixture
def cards(monkeypatch):
    """Four faked GPUs, which a test may change."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with fake_nvml(cards := [Card(f"GPU-{name}") for name in ("aa11", "aa22", "bb33", "cc44")]):
        yield cards
