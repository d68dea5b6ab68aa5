"""Reading XGBoost's out-of-memory messages."""

import math
import re
from dataclasses import dataclass

from .memory import MemoryPlan
from .sizes import format_size

_SIZE = r"\s*(\d[\d.,]*(?:e[+-]?\d+)?)\s*([KMGT]?)i?B"
_GIB = 2**30
_OF_PER_CLASS = "gradients", "margins", "copy of the margins", "base margins"
# More workers do not shrink these.
_WHOLE_ON_EACH = "histograms", "model", "communication", "runtime", "CUDA context", "linear start"


@dataclass(frozen=True, repr=False)
class OomDiagnosis:
    """What an out-of-memory message means. `diagnose_oom` returns one; print it for advice.

    Parameters
    ----------
    device : {"cuda", "cpu"}
        Whose memory ran out.
    rank : int or None
        The worker that failed, if the message names it.
    free_bytes, requested_bytes : int or None
        None where the message does not say.
    buffer : str or None
        The buffer that it probably was.
    min_workers : int or None
        About how many workers of this size would fit.
    """

    device: str
    rank: int | None
    free_bytes: int | None
    requested_bytes: int | None
    buffer: str | None
    min_workers: int | None

    @property
    def deficit_bytes(self) -> int | None:
        """How much more was requested than was free. None if either is unknown."""
        if self.free_bytes is None or self.requested_bytes is None:
            return None
        return max(0, self.requested_bytes - self.free_bytes)

    @property
    def deficit_gib(self) -> float | None:
        """The deficit in the message's own unit: XGBoost writes "GB" for GiB."""
        return None if self.deficit_bytes is None else round(self.deficit_bytes / _GIB, 2)

    def __repr__(self) -> str:
        where = "" if self.rank is None else f" on rank {self.rank}"
        sizes = {
            "requested": self.requested_bytes,
            "free": self.free_bytes,
            "deficit": self.deficit_bytes,
        }
        known = ", ".join(f"{k} {format_size(v)}" for k, v in sizes.items() if v is not None)
        memory = "GPU memory" if self.device == "cuda" else "RAM"
        parts = [f"Out of {memory}{where}{': ' * bool(known)}{known}."]
        if self.deficit_bytes == 0:
            parts.append("Enough was free, so memory is fragmented or another process took it.")
        if self.buffer:
            parts.append(f"The buffer was probably: {self.buffer}.")
        if self.min_workers:
            parts.append(f"About {self.min_workers} workers of this size would fit.")
        if self.buffer in _OF_PER_CLASS:
            parts.append("`strategy='shared'` needs a third of per_class's memory or less.")
        return " ".join([*parts, "`plan_memory` sizes both strategies."])


def diagnose_oom(
    text: str | BaseException, *, plan: MemoryPlan | None = None, n_workers: int = 1
) -> OomDiagnosis:
    """Explain an out-of-memory message from XGBoost or CuPy, alone or within a log.

    Parameters
    ----------
    text : str or exception
        The message, or a log that holds it.
    plan : MemoryPlan, optional
        The job's plan, which identifies the buffer. Without one, a large request is taken for the
        gradients of stock multi-class XGBoost.
    n_workers : int, default=1
        How many workers the job had, if there is no plan.

    Returns
    -------
    OomDiagnosis
        The sizes in the message, and what they suggest.

    Raises
    ------
    ValueError
        If the text has no such message.

    Examples
    --------
    >>> from sklearn_xgbgpu import diagnose_oom
    >>> diagnosis = diagnose_oom("Free memory: 6.5GB. Requested memory: 17.25GB")
    >>> diagnosis.deficit_gib, diagnosis.buffer
    (10.75, 'gradients')
    """
    text = str(text)
    free, requested = _size("Free memory:", text), _size("Requested memory:", text)
    on_gpu = requested is not None or "Out of memory allocating" in text
    if not on_gpu and not re.search("bad_malloc|bad_alloc|Unable to allocate", text):
        raise ValueError(
            "The text has no out-of-memory message. Expected 'Free memory: ... Requested "
            "memory: ...', 'bad_malloc' or 'std::bad_alloc'."
        )
    requested = requested or _size("allocat(?:e|ing)", text)
    rank = re.search(r"allocation error on worker (\d+)", text)

    buffer, min_workers = None, None
    if requested and plan:
        buffers = plan.buffers if on_gpu else plan.host_buffers
        buffer = min(buffers, key=lambda name: abs(math.log(buffers[name] / requested)))
        n_workers = plan.n_workers
    elif requested and requested > _GIB / 4:
        buffer = "gradients"
    if requested and free is not None and buffer not in _WHOLE_ON_EACH:
        # The margins, half the gradients' size, are there by then and shrink with the rows too.
        held = requested / 2 if buffer == "gradients" else 0
        scale_up = (requested + held) / max(free + held, 1)
        min_workers = max(n_workers + 1, math.ceil(n_workers * scale_up))
    return OomDiagnosis(
        device="cuda" if on_gpu else "cpu",
        rank=int(rank[1]) if rank else None,
        free_bytes=free,
        requested_bytes=requested,
        buffer=buffer,
        min_workers=min_workers,
    )


def _size(after: str, text: str) -> int | None:
    if not (found := re.search(after + _SIZE, text, re.IGNORECASE)):
        return None
    return round(float(found[1].replace(",", "")) * 1024 ** " KMGT".index(found[2].upper() or " "))
