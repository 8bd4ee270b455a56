"""Asks several clusters one question at once. One that fails costs a warning, unless all do."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pve_steward.errors import StewardError
from pve_steward.gate.kinds import View

PATIENCE_SECONDS = 2.0
SIGN_OF_LIFE_SECONDS = 3.0

Question = Callable[[View], Awaitable[Any]]


async def ask_all(clusters: list[View], question: Question, *, is_list: bool) -> tuple[dict[str, Any], list[str]]:
    """The answers by cluster, and the warnings. In a list, a selector's terms need only exist on one cluster each."""
    if is_list:
        for cluster in clusters:
            cluster.missing_terms = {}
    answers: dict[str, Any] = {}
    errors: dict[str, StewardError] = {}
    warnings: list[str] = []
    for cluster, answer in zip(clusters, await asyncio.gather(*(_ask(c, question) for c in clusters)), strict=True):
        if not isinstance(answer, StewardError):
            answers[cluster.name] = answer
            warnings += [f"{cluster.name}: {warning}" for warning in cluster.warnings.first]
        elif answer.code == "ambiguous" and not is_list:
            raise answer
        else:
            errors[cluster.name] = answer
    if not answers:
        raise _joined(errors)
    # A term of the selector is an error only if every cluster that answered lacks it.
    missing = {cluster.name: cluster.missing_terms or {} for cluster in clusters if cluster.name in answers}
    for term in next(iter(missing.values())):
        if all(term in terms for terms in missing.values()):
            raise _joined({name: terms[term] for name, terms in missing.items()} | errors)
    failures = {name: error for name, error in errors.items() if error.code != "not_found"}
    return answers, [*(f"{name} is left out: {e.message} {e.next}" for name, e in failures.items()), *warnings]


async def _ask(cluster: View, question: Question) -> Any:
    """A large cluster may take its time, but one that does not even tell its version is not waited for."""
    answer = asyncio.ensure_future(question(cluster))
    watch = asyncio.create_task(_until_silent(cluster))
    try:
        await asyncio.wait([answer, watch], return_when=asyncio.FIRST_COMPLETED)
        return answer.result() if answer.done() else watch.result()
    except StewardError as error:
        return error
    finally:
        answer.cancel()
        watch.cancel()


async def _until_silent(cluster: View) -> StewardError:
    while True:
        await asyncio.sleep(PATIENCE_SECONDS)
        try:
            await cluster.api.get("/version", dict[str, Any], timeout=SIGN_OF_LIFE_SECONDS)
        except StewardError as error:
            return error


def _joined(errors: Mapping[str, StewardError]) -> StewardError:
    """The code is `not_found` only if every cluster said so, since one that failed may have the object."""
    first = min(errors.values(), key=lambda error: error.code == "not_found")
    message = " ".join(f"{name}: {error.message}" for name, error in errors.items())
    return StewardError(first.code, message, first.next, first.retry)
