"""Ranks that talk through torch.distributed, and end together when one of them fails."""

import atexit
import os
import socket
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

from selfplay.cluster.process import out_of_memory
from selfplay.cluster.ranks import Ranks, WorkRequest
from selfplay.cluster.watchdog import LOST, Watchdog, leave_at_exit
from selfplay.support.errors import Interrupted, Outage, SelfplayError, describe_plugin_error

T = TypeVar("T")


class _Failure(NamedTuple):
    message: str


class NotConnected(SelfplayError):
    """The ranks have not all reached each other."""


class _OtherRankFailed(SelfplayError):
    pass


class _SharedOutage(Outage):
    """All ranks have raised this from the same `gather`."""


class _Group(Ranks):
    def __init__(self, timeout: timedelta) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # Gloo even beside NCCL: it needs no device memory, and notices a dead peer at once.
        self._group = dist.new_group(backend="gloo", timeout=timeout)
        self.watchdog = Watchdog()

    def gather(self, value: T) -> list[T]:
        while True:
            values = self._exchange(value)
            request = max((other for other in values if isinstance(other, WorkRequest)), default=None)
            if request is None or (isinstance(value, WorkRequest) and value == request):
                return values
            assert self.on_work_request is not None
            self.on_work_request(request.kind)

    def share_outage(self, outage: Outage) -> None:
        if not isinstance(outage, _SharedOutage):
            with suppress(_SharedOutage):
                self.gather(_SharedOutage(str(outage)))

    def _exchange(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        try:
            dist.all_gather_object(values, value, self._group)
        except RuntimeError as error:
            raise SystemExit(_lost(error)) from None  # no later job of a sweep could run either
        for rank, other in enumerate(values):
            if isinstance(other, _Failure):
                raise _OtherRankFailed(f"rank {rank} failed: {other.message}")
        for other in values:
            if isinstance(other, _SharedOutage):
                raise other
        return values


def _lost(error: Exception) -> str:
    cause = str(error).partition("\n")[0][-200:]
    return f"{LOST}\n{cause}"


@cache
def _connect(on_cuda: bool, timeout_seconds: float) -> _Group:
    """Connect once per process, since the jobs of a serial sweep share it."""
    timeout = timedelta(seconds=timeout_seconds)
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or accelerate picks its own number
    if on_cuda:
        # A task may see only its own GPU, and accelerate and DeepSpeed take this variable for the device.
        os.environ["LOCAL_RANK"] = str(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    try:
        if not dist.is_initialized():
            dist.init_process_group("nccl" if on_cuda else "gloo", timeout=timeout)
        atexit.register(dist.destroy_process_group)  # or gloo's threads abort the process as it ends
        return _Group(timeout)
    except (RuntimeError, ValueError) as error:
        raise NotConnected(f"the {os.environ['WORLD_SIZE']} ranks could not connect: {error}\n{_remedy()}") from None


def _remedy() -> str:
    """Gloo does not read NCCL's settings. It listens where the host's name points, which is often loopback."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME")
    place = f"the interface {interface}" if interface else f"the address of the name {socket.gethostname()}"
    return (
        f"The ranks talk through gloo, also beside NCCL, and this one listens on {place}. Set GLOO_SOCKET_IFNAME to "
        f"the interface that joins the nodes. This node has: {', '.join(name for _, name in socket.if_nameindex())}."
    )


@contextmanager
def joined(device: str, timeout_seconds: float) -> Iterator[Ranks]:
    if device not in ("auto", "cpu", "cuda"):
        raise SelfplayError(f"model.device={device}: several ranks need auto, cpu or cuda, and pick a GPU each")
    ranks = _connect(device != "cpu" and torch.cuda.is_available(), timeout_seconds)
    try:
        with ranks.watchdog.watching(), _failing_together(ranks):
            yield ranks
    except (SystemExit, KeyboardInterrupt) as stop:
        leave_at_exit(130 if isinstance(stop, KeyboardInterrupt) else 1)
        raise
    finally:
        ranks.on_work_request = None


@contextmanager
def _failing_together(ranks: Ranks) -> Iterator[None]:
    """Pass a user's mistake on to all ranks. Any other failure ends this process, which the others then notice."""
    try:
        yield
        ranks.gather(None)  # the leader may yet fail while it writes
    except (Interrupted, _OtherRankFailed):
        raise
    except SelfplayError as error:
        with suppress(_OtherRankFailed):
            try:
                ranks.gather(_Failure(str(error)))
            except SystemExit:
                raise SystemExit(f"error: {error}") from None
        raise
    except Exception as error:
        # The others may be inside a device collective, where only this process's end reaches them.
        if message := out_of_memory(error) or describe_plugin_error(error):
            raise SystemExit(f"error: on rank {ranks.rank}, {message}") from None
        traceback.print_exc()
        raise SystemExit(_lost(error) if "gloo" in str(error) or isinstance(error, dist.DistError) else 1) from None
