"""relay.py SECONDS: joins the new devices `cloud` and `outside`, and holds each packet that long.

It stands in for netem, which a kernel may lack.
"""

import errno
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF = 0x400454CA
# IFF_TAP and IFF_NO_PI.
PLAIN_FRAMES = 0x1002


def make_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), PLAIN_FRAMES))
    return device


def main() -> None:
    delay, ends = float(sys.argv[1]), [make_device("cloud"), make_device("outside")]
    print("ready", flush=True)
    held: deque[tuple[float, int, bytes]] = deque()
    while True:
        patience = max(0, held[0][0] - time.monotonic()) if held else None
        for end in select.select(ends, [], [], patience)[0]:
            held.append((time.monotonic() + delay, ends[1 - ends.index(end)], os.read(end, 65536)))
        while held and held[0][0] <= time.monotonic():
            # The device may be down.
            with suppress(OSError):
                os.write(*held.popleft()[1:])


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        # The test bed has removed the devices.
        if error.errno != errno.EBADFD:
            raise
