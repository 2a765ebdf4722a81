"""Runs inside LiteLLM's proxy. It stands in for the database in which LiteLLM keeps virtual keys and their spend."""

import json
import os
from pathlib import Path

import litellm
from fastapi import HTTPException
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth


def _append(name, row):
    with open(name, "a") as file:
        file.write(json.dumps(row) + "\n")


async def authenticate(request, api_key):
    """Accept the one virtual key, unless a file named `spent` says that its budget is used up."""
    _append("requests.jsonl", {"path": request.url.path, "headers": dict(request.headers)})
    if api_key != os.environ["VIRTUAL_KEY"]:
        raise HTTPException(401, "unknown key")
    if Path("spent").exists():  # noqa: ASYNC240 - one look at a local folder
        raise litellm.BudgetExceededError(current_cost=10.5, max_budget=10)
    return UserAPIKeyAuth(api_key=api_key)


class _SpendLog(CustomLogger):
    """Writes what LiteLLM would charge the key for each call."""

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        fields = ("model_group", "prompt_tokens", "completion_tokens", "response_cost")
        _append("spend.jsonl", {name: kwargs["standard_logging_object"][name] for name in fields})


spend_log = _SpendLog()
