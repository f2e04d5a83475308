"""Typed, immutable settings whose errors name the key."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from selfplay.support.errors import SelfplayError, unknown


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and cls.model_config.get("extra") == "forbid":
            for key, value in values.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
                if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                    raise ValueError(f"{key} must be a number, not {str(value).lower()}")
        return values

    @classmethod
    def read(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Validate `values`, which the user knows as the keys under `section`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise SelfplayError("\n".join(_describe(problem, section) for problem in error.errors())) from None


def _describe(problem: Mapping[str, Any], section: str) -> str:
    key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] != "missing" and not isinstance(problem["input"], Mapping):
        key = f"{key}={problem['input']}"
    return f"{key}: {message}" if key else message
