"""What every part of the simulated cloud shares."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

REGION = "ap-northeast-1"
ACCOUNT_ID = "123456789012"
# A documentation range, so that no address can be a stranger's.
PUBLIC_PREFIX = "198.51.100."


class AwsError(Exception):
    """An error that AWS would return."""

    def __init__(self, code: str, message: str, status: int = 400, **fields: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message, self.status, self.fields = code, message, status, fields


def require(condition: object, code: str, message: str, status: int = 400) -> None:
    if not condition:
        raise AwsError(code, message, status)


def is_mutating(action: str) -> bool:
    return not action.split(":")[1].startswith(("Describe", "Get", "List"))


def strings(value: Any) -> Iterator[str]:
    """Those of a request that can refer to a resource."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in ("Filters", "Tags", "TagSpecifications", "Description"):
                yield from strings(item)


def tags_of(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", [])}


def tags_for(request: Json, kind: str) -> list[Json]:
    specifications = request.get("TagSpecifications", [])
    return [tag for s in specifications if s["ResourceType"] == kind for tag in s.get("Tags", [])]


def where(name: str, *values: str) -> list[Json]:
    return [{"Name": name, "Values": list(values)}]
