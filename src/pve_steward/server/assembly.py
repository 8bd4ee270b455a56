"""Puts a toolbox together from the settings. Nothing here touches the network."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from pve_steward.config.coercion import coerce
from pve_steward.config.loading import config_path, environment_overrides, load_settings, state_path
from pve_steward.config.settings import Settings, Target
from pve_steward.errors import StewardError
from pve_steward.gate.targets import Targets
from pve_steward.pve.target import ClusterTarget
from pve_steward.server.validation import check_settings
from pve_steward.toolkit.registry import load_tools
from pve_steward.toolkit.toolbox import Toolbox

if TYPE_CHECKING:
    import httpx2

TOOL_PACKAGES = ("pve_steward.toolkit", "pve_steward.scripting", "pve_steward.pve")
KINDS = {"pve": ClusterTarget}
DEMO_TASK_SECONDS = 0.05


def build_toolbox(settings: Settings, transports: "Mapping[str, httpx2.AsyncBaseTransport] | None" = None) -> Toolbox:
    catalogue = load_tools(*TOOL_PACKAGES)
    check_settings(settings, catalogue)
    targets = {
        name: KINDS[target.kind](name, settings, (transports or {}).get(name))
        for name, target in settings.targets.items()
    }
    return Toolbox(catalogue, settings, Targets(settings, targets))


def store_toolbox(settings: Settings) -> Toolbox:
    """One without targets, for reading plans and deciding on them."""
    return Toolbox(load_tools(*TOOL_PACKAGES), settings, Targets(settings, {}))


def open_toolbox(*, demo: bool = False, environment: Mapping[str, str] = os.environ) -> Toolbox:
    """Never raises: with bad settings, or none, every tool answers with what to mend."""
    try:
        if demo:
            return _demo_toolbox(environment)
        settings = load_settings(environment)
        toolbox = build_toolbox(settings)
        if not settings.targets:
            toolbox.problem = StewardError(
                "not_configured",
                f"No cluster is configured, neither in the environment nor in {config_path(environment)}.",
                "Run `pve-steward init`, or set PROXMOX_URL, PROXMOX_TOKEN_ID and PROXMOX_TOKEN_SECRET; then restart.",
            )
    except StewardError as problem:
        toolbox = build_toolbox(Settings())
        toolbox.problem = problem
    return toolbox


def demo_settings(environment: Mapping[str, str]) -> Settings:
    """Reads no file and no credentials, and keeps its state apart from the real one."""
    from pve_steward.simulator import presets

    settings = coerce({"access": "full"} | environment_overrides(environment), Settings, "bad_config", "Mend it.")
    settings.state_dir = str(state_path(settings) / "demo")
    purpose = {"Backups": "daily rotation", "TrueNas_NVMe": "long-term copies"}
    settings.targets["demo"] = Target(
        url=["https://demo.invalid:8006"], token_id=presets.TOKEN_ID, token_secret=presets.TOKEN_SECRET, purpose=purpose
    )
    return settings


def _demo_toolbox(environment: Mapping[str, str]) -> Toolbox:
    from pve_steward.simulator import presets

    simulator = presets.build("demo", task_seconds=DEMO_TASK_SECONDS)
    return build_toolbox(demo_settings(environment), {"demo": simulator.transport()})
