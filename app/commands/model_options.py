"""The options that name a language model, which several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from stallscope.app.second_opinion.endpoint import Endpoint


def options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--model-timeout",
            metavar="SECONDS",
            type=click.FloatRange(0.1, 500),
            default=120,
            help="How long to wait for the model. Default: 120.",
        ),
        click.option(
            "--model", metavar="NAME", help="The model to ask at --model-url. Put the API key in STALLSCOPE_MODEL_KEY."
        ),
        click.option(
            "--model-url", metavar="URL", help="Send a digest to this OpenAI-compatible API, for a second opinion."
        ),
    ):
        command = option(command)
    return command


def are_given(url: str | None, model: str | None) -> bool:
    if bool(url) != bool(model):
        raise click.UsageError("--model-url and --model must be used together")
    if url and not url.startswith(("http://", "https://")):
        raise click.UsageError("--model-url must begin with http:// or https://")
    return bool(url)


def endpoint(url: str | None, model: str | None, seconds: float) -> "Endpoint | None":
    if not (are_given(url, model) and url and model):
        return None
    from stallscope.app.second_opinion.endpoint import Endpoint

    return Endpoint(url, model, seconds)
