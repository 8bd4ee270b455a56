"""The risk and the action of any request, from its method, path and parameters alone."""

from pve_steward.pve.review.endpoint import Effect, Owners, Params, endpoint_at, path_values


def refusal(method: str, path: str) -> str | None:
    """Why this operation cannot go through an assistant at all."""
    return endpoint_at(method, path).refused or None


def is_read(method: str, path: str) -> bool:
    endpoint = endpoint_at(method, path)
    if endpoint.refused:
        return False
    return method == "GET" if endpoint.only_reads is None else endpoint.only_reads


def effect_of(method: str, path: str, params: Params, owners: Owners | None = None) -> Effect:
    endpoint = endpoint_at(method, path)
    given = {name: value for name, value in params.items() if value is not None}
    effect = endpoint.effect if isinstance(endpoint.effect, Effect) else endpoint.effect(given)
    if endpoint.borrows_a_disk and endpoint.borrows_a_disk(given, path_values(method, path)["vmid"], owners or {}):
        return effect._replace(risk="destructive")
    return effect
