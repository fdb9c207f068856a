"""The failures that a scenario asks for."""

import json
from dataclasses import dataclass, field

from common import AwsError, Json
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
    errors: list[Json] = field(default_factory=list)
    calls: int = 0
    dropped: set[str] = field(default_factory=set)

    def check(self, action: str, request: Json) -> None:
        """Raises the error that takes the call's place."""
        self.calls += 1
        if self.throttle_every and self.calls % self.throttle_every == 0:
            code, status = THROTTLING.get(action.split(":")[0], ("Throttling", 400))
            raise AwsError(code, "Request limit exceeded.", status)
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
