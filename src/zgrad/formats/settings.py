"""Settings that come from a file or a user, and are checked against their declared types."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Count = Annotated[int, Field(gt=0, lt=2**63)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Probability = Annotated[float, Field(ge=0, lt=1)]

S = TypeVar("S", bound="Settings")


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def of(cls: type[S], values: Mapping[str, Any], spelled: Callable[[str], str] = str) -> S:
        """A fault is a ValueError of one line, with the field's name as `spelled`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            name = spelled(".".join(map(str, first["loc"])))
            if first["type"] == "missing":
                raise ValueError(f"it lacks {name!r}") from None
            cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
            raise ValueError(f"{name} {cause}, got {first['input']!r:.80}") from None

    def with_(self: S, **changes: Any) -> S:
        return self.model_copy(update=changes)
