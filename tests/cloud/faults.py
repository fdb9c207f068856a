"""The failures that a scenario asks for."""

import json
import time
from dataclasses import dataclass, field

from common import AwsError, Json, require
from wire import EFS

THROTTLING = {"ec2": ("RequestLimitExceeded", 503), EFS: ("ThrottlingException", 429)}


def text_of(request: Json) -> str:
    def decode(data: bytes) -> str:
        return data.decode(errors="replace")

    return json.dumps(request, default=decode, sort_keys=True)


@dataclass
class Faults:
    drop_replies: bool = False
    throttle_every: int = 0
    # Whether launches past five at once, and two a second, are throttled.
    limit_launches: bool = False
    launch_tokens: float = 5
    last_launch: float = 0
    errors: list[Json] = field(default_factory=list)
    calls: int = 0
    dropped: set[str] = field(default_factory=set)

    def check(self, action: str, request: Json) -> None:
        """Raises the error that takes the call's place."""
        self.calls += 1
        if self.throttle_every and self.calls % self.throttle_every == 0:
            code, status = THROTTLING.get(action.split(":")[0], ("Throttling", 400))
            raise AwsError(code, "Request limit exceeded.", status)
        if self.limit_launches and action == "ec2:RunInstances":
            now = time.monotonic()
            self.launch_tokens = min(5, self.launch_tokens + 2 * (now - self.last_launch))
            self.last_launch = now
            require(self.launch_tokens >= 1, "RequestLimitExceeded", "Request limit exceeded.", 503)
            self.launch_tokens -= 1
        for error in self.errors:
            is_meant = error["action"] == action and error.get("containing", "") in text_of(request)
            if is_meant and error.get("times") != 0:
                if error.get("times"):
                    error["times"] -= 1
                raise AwsError(error["code"], error.get("message", ""), error.get("status", 400))

    def drops(self, action: str, request: Json) -> bool:
        key = action + text_of(request)
        if not self.drop_replies or key in self.dropped:
            return False
        self.dropped.add(key)
        return True
