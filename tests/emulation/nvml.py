"""Made-up cards behind NVML's real signatures."""

from dataclasses import dataclass, field
from unittest.mock import create_autospec, patch

import pynvml

GIB = 2**30


@dataclass
class Card:
    uuid: str
    name: str = "Fake"
    free_bytes: int = 22 * GIB
    capability: tuple[int, int] = (8, 9)
    # By index, with None for a slice that is not this container's.
    mig_slices: list["Card | None"] = field(default_factory=list)


def _memory(card):
    if card.mig_slices:
        raise pynvml.NVMLError_NoPermission()
    return pynvml.c_nvmlMemory_t(24 * GIB, card.free_bytes, 24 * GIB - card.free_bytes)


def _mig_slice(card, index):
    if card.mig_slices[index] is None:
        raise pynvml.NVMLError_NotFound()
    return card.mig_slices[index]


def fake_nvml(cards):
    """A patch. A handle is its `Card`, and changes to the list or the cards show at once."""

    def by_uuid(uuid):
        slices = [each for card in cards for each in card.mig_slices if each]
        return next(card for card in cards + slices if card.uuid == uuid)

    fakes = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetCudaDriverVersion": lambda: 13010,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": cards.__getitem__,
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetMemoryInfo": _memory,
        "nvmlDeviceGetUtilizationRates": lambda _: pynvml.c_nvmlUtilization_t(50, 0),
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: len(card.mig_slices),
        "nvmlDeviceGetMigDeviceHandleByIndex": _mig_slice,
    }
    checked = {
        name: create_autospec(getattr(pynvml, name), side_effect=fake)
        for name, fake in fakes.items()
    }
    return patch.multiple(pynvml, **checked)
