"""One writer at a time in a folder, on any file system.

Many shared file systems have no `flock`, or one that other hosts do not see. So a writer makes a
folder of its own, its claim, and goes on if it then sees no other. It keeps changing a file there,
and a claim whose file stands still is taken away.

A writer may only have been paused. It can do no harm when it wakes, because it moves every file by
way of its claim, and these moves now fail.
"""

import contextlib
import itertools
import secrets
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

LEASE_SECONDS = 5.0
_BEATS_PER_LEASE = 5


@contextlib.contextmanager
def locked(folder: Path, purpose: str, *, wait: bool) -> Iterator[Path]:
    """Hold `folder` against others with the same purpose, and give a temporary folder within it.

    Raises:
        BlockingIOError: If another writer holds the folder, and `wait` is false.
    """
    claim, released = _acquire(folder, f".lstd-jax-{purpose}-", wait), threading.Event()
    heartbeat = threading.Thread(target=_beat, args=(claim, released), daemon=True)
    heartbeat.start()
    try:
        yield claim
    except FileNotFoundError as error:
        if claim.exists():
            raise
        raise FileNotFoundError(
            f"{folder} was deleted, or another {purpose} took it over while this one was paused"
        ) from error
    finally:
        released.set()
        heartbeat.join()
        _revoke(claim)


def _acquire(folder: Path, prefix: str, wait: bool) -> Path:
    pattern = prefix + "[0-9a-f]" * 32
    seen: dict[Path, tuple[bytes | None, float]] = {}
    while True:
        if not (rivals := list(folder.glob(pattern))):
            (claim := folder / f"{prefix}{uuid.uuid4().hex}").mkdir()
            if set(folder.glob(pattern)) <= {claim}:
                return claim
            _revoke(claim)
        for rival in rivals:
            # By our own clock, since those of two hosts may differ.
            now, beat = time.monotonic(), _last_beat(rival)
            before, since = seen.setdefault(rival, (beat, now))
            if beat and beat != before:
                if not wait:
                    raise BlockingIOError(f"{folder} is in use")
                seen[rival] = beat, now
            elif now - since > LEASE_SECONDS:
                _revoke(rival)
        # At random, so that two who gave way to each other do not meet again.
        time.sleep(secrets.randbelow(100) / 1000)


def _beat(claim: Path, released: threading.Event) -> None:
    for count in itertools.count():
        # A full disk or a lost claim is for the writer's own thread to report.
        with contextlib.suppress(OSError):
            (claim / "heartbeat").write_text(str(count))
        if released.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
            return


def _last_beat(claim: Path) -> bytes | None:
    # Not the file's time, which an NFS client may have cached for a minute.
    try:
        return (claim / "heartbeat").read_bytes()
    except OSError:
        return None


def _revoke(claim: Path) -> None:
    """End a claim in one step, and then delete what it held."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(claim.rename(f"{claim}.ended"), ignore_errors=True)
