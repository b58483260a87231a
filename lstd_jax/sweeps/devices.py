"""Where a sweep runs: the devices, their memory, and the hosts that they belong to."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

Result = TypeVar("Result")

_CPU_MEMORY = 2 * 10**9
_SHARE_OF_FREE_MEMORY = 0.8


def devices_for(seeds: int) -> list[Any]:
    """All devices, or on a single host as many as have a seed to work on."""
    return jax.devices() if jax.process_count() > 1 else jax.devices()[:seeds]


def default_memory() -> int:
    """Most of what is free on the fullest accelerator, or a fixed amount on a CPU."""
    reports = [device.memory_stats() or {} for device in jax.local_devices()]
    free = [r["bytes_limit"] - r["bytes_in_use"] for r in reports if r.get("bytes_limit")]
    return int(_SHARE_OF_FREE_MEMORY * min(free)) if free else _CPU_MEMORY


def memory_per_device(devices: list[Any], max_memory: int, results: int) -> int:
    """What a chunk may take on each device. CPU devices share the host, with the results too."""
    if devices[0].platform != "cpu":
        return max_memory
    hosts = [device.process_index for device in devices]
    return (max_memory - results) // max(map(hosts.count, hosts))


def is_leader() -> bool:
    """Whether this is the one process that keeps the folder and draws the progress bar."""
    return jax.process_index() == 0


def from_leader(work: Callable[[], Result]) -> Result:
    """Do `work` on the leader alone. Every process gets its result, or raises its error."""
    if jax.process_count() == 1:
        return work()
    outcome: Any = None
    if is_leader():
        try:
            outcome = work()
        except Exception as error:
            # Raised here alone, it would leave the others waiting.
            outcome = error
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    length = multihost_utils.broadcast_one_to_all(np.uint32(len(message)))
    message = multihost_utils.broadcast_one_to_all(np.resize(message, int(length)))
    outcome = pickle.loads(message.astype(np.uint8).tobytes())
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def hosts_agree(digest: str) -> bool:
    """Whether every process has this same hexadecimal digest."""
    if jax.process_count() == 1:
        return True
    digests = multihost_utils.process_allgather(np.frombuffer(bytes.fromhex(digest), np.uint8))
    return bool((digests == digests[0]).all())


def gather(arrays: dict[str, jax.Array]) -> dict[str, np.ndarray]:
    """The whole of each sharded array, in the memory of every host."""
    if jax.process_count() == 1:
        return jax.device_get(arrays)
    return multihost_utils.process_allgather(arrays, tiled=True)
