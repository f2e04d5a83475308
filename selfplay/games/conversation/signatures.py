"""Tells from a function's parameters which trainer it was written for. Nothing is guessed from their order."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any, Literal

Convention = Literal["own", "trl", "verl", "verl_batch"]

VERL_REPLY_NAMES = ("solution_str", "predict_str", "model_output")
_TRL_KEYWORDS = {"prompts", "completions", "completion_ids"}
_NAMES_OF_REPLIES = ("replies", "said", "")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def convention_of(function: Callable[..., Any]) -> Convention | None:
    parameters = signature(function).parameters
    if _TRL_KEYWORDS & parameters.keys() or [parameter.kind for parameter in parameters.values()] == [
        Parameter.VAR_KEYWORD
    ]:
        return "trl"
    if "solution_strs" in parameters:
        return "verl_batch"
    if "solution_str" in parameters or ("ground_truth" in parameters and parameters.keys() & set(VERL_REPLY_NAMES)):
        return "verl"
    return "own" if _takes_row_and_replies(function) else None


def _takes_row_and_replies(function: Callable[..., Any]) -> bool:
    try:
        first, second = (name.strip("_") for name in signature(function).bind(None, None).arguments)
    except (TypeError, ValueError):
        return False
    return second == "replies" or (first in ("row", "") and second in _NAMES_OF_REPLIES)


def required(function: Callable[..., Any]) -> list[str]:
    parameters = signature(function).parameters.values()
    return [
        parameter.name
        for parameter in parameters
        if parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
    ]


def accepted(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    parameters = signature(function).parameters
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in keywords.items() if takes_any or name in parameters}
