"""Checks each contender of a race, and then times them in turns."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NoReturn

import torch
from torch import Tensor

from benchmarks.stated import stated_milliseconds

Call = Callable[[], Tensor]
# Takes a call, and gives a function that times it once, in milliseconds.
Timer = Callable[[Call], Callable[[], float]]


def device_timer(call: Call, warm_up: bool = False) -> Callable[[], float]:
    def once() -> float:
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The host gets ahead during this pause, so that its time stays out.
        torch.cuda._sleep(1_000_000)
        if warm_up:
            call()
        start.record()
        call()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop))

    return once


def graph_timer(call: Call, calls: int = 20) -> Callable[[], float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            result = call()

    def replay() -> Tensor:
        graph.replay()
        return result

    # Otherwise the graph would start from whatever the last contender left in the L2.
    once = device_timer(replay, warm_up=True)
    return lambda: once() / calls


def host_timer(call: Call, calls: int = 1) -> Callable[[], float]:
    def once() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        elapsed = time.perf_counter() - start
        if result.is_cuda:
            torch.cuda.synchronize()
        return elapsed * 1e3 / calls

    return once


def timer_for(device: str, on_gpu: Timer = device_timer) -> Timer:
    return host_timer if device == "cpu" else on_gpu


def stated_only() -> NoReturn:
    """Stands for a peer that is never run here."""
    raise ImportError


@dataclass
class Contender:
    name: str
    # Sets up and gives the call to time. An ImportError means that a peer is absent.
    prepare: Callable[[], Call]
    # The relative error of a result against an independent reference.
    error: Callable[[Tensor], float]
    tolerance: float = 0
    flops: float = 0
    bytes: float = 0

    @property
    def ours(self) -> bool:
        return self.name.startswith("SparseAttn")


@dataclass
class Race:
    """Ratios are to the first contender."""

    title: str
    shape: str
    timer: Timer
    contenders: list[Contender] = field(default_factory=list)


@dataclass
class Row:
    race: str
    shape: str
    name: str
    ours: bool
    status: Literal["measured", "stated", "absent", "failed"]
    milliseconds: float | None = None
    spread: float | None = None
    error: float | None = None
    ratio: float | None = None
    tflops: float | None = None
    share_of_limit: float | None = None
    note: str = ""


@dataclass
class Card:
    """A device, and the best rates that PyTorch reaches on it in this run."""

    name: str
    flops_per_second: float
    bytes_per_second: float

    @staticmethod
    def measure(device: str) -> "Card":
        def fastest(call: Call) -> float:
            once = timer_for(device)(call)
            return min(once() for _ in range(6)) / 1e3

        on_cpu = device == "cpu"
        side, size = (1024, 2**26) if on_cpu else (8192, 2**30)
        matrix = torch.randn(side, side, device=device)
        matrix = matrix if on_cpu else matrix.bfloat16()
        source, target = torch.ones(2, size, dtype=torch.uint8, device=device)
        return Card(
            f"CPU, {torch.get_num_threads()} threads" if on_cpu else torch.cuda.get_device_name(),
            2 * side**3 / fastest(lambda: matrix @ matrix),
            2 * size / fastest(lambda: target.copy_(source)),
        )


def measure(race: Race, card: Card, rounds: int) -> list[Row]:
    rows, timed = [], []
    for contender in race.contenders:
        row = Row(race.title, race.shape, contender.name, contender.ours, "failed")
        rows.append(row)
        try:
            call = contender.prepare()
            row.error = contender.error(call())
            if row.error <= contender.tolerance:
                timed.append((row, race.timer(call), list[float]()))
            else:
                row.note = f"error {row.error:.1e} over {contender.tolerance:.0e}"
        except ImportError:
            row.milliseconds = stated_milliseconds(card.name, contender.name, race.shape)
            row.status = "stated" if row.milliseconds else "absent"
        except Exception as error:  # One contender's failure must not cost the others' figures.
            row.note = f"{type(error).__name__}: {error}".splitlines()[0][:100]

    # At the power limit a kernel's clock depends on those before it, so the order changes.
    order = random.Random(0)
    for _ in range(rounds + 1):
        for _, once, times in order.sample(timed, len(timed)):
            times.append(once())
    for row, _, (_, *times) in timed:
        row.status, row.milliseconds = "measured", statistics.median(times)
        row.spread = (max(times) - min(times)) / row.milliseconds

    for row, contender in zip(rows, race.contenders, strict=True):
        if not row.milliseconds:
            continue
        seconds = row.milliseconds / 1e3
        floor = max(
            contender.flops / card.flops_per_second, contender.bytes / card.bytes_per_second
        )
        row.tflops = contender.flops / seconds / 1e12 or None
        row.share_of_limit = floor / seconds or None
        row.ratio = row.milliseconds / rows[0].milliseconds if rows[0].milliseconds else None
    return rows
