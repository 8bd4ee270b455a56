"""The dashboard in Chromium, under the official host bridge. Screenshots land in each test's temporary directory."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from pve_steward.simulator import presets

pytestmark = pytest.mark.external

HERE = Path(__file__).parent
MARKUP = "<img src=https://outside.invalid/x onerror=alert(1)></b><script>alert(2)</script>"
CALLS = {
    "topology": ("describe_cluster", {}),
    "health": ("check_health", {}),
    "backups": ("analyze_backups", {}),
    "guest": ("get_metrics", {"guest": "103", "when": "2d"}),
    "usage": ("get_metrics", {}),
}


@pytest.fixture
def draw(tmp_path):
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    if not (HERE / "node_modules").exists():
        subprocess.run(["npm", "install", "--no-package-lock", "--no-audit"], cwd=HERE, check=True)

    async def draw(assistant, calls, theme="light", width=760):
        [uri] = {assistant.tools[tool].meta["ui"]["resourceUri"] for tool, _ in calls.values()}
        [page] = (await assistant.client.read_resource(uri)).contents
        scenes = {}
        for name, call in calls.items():
            result = (await assistant.client.call_tool(*call)).model_dump(by_alias=True, exclude_none=True)
            scenes[name] = {"result": result, "theme": theme, "width": width}
        job = json.dumps({"chromium": chromium, "html": page.text, "directory": str(tmp_path), "scenes": scenes})
        run = subprocess.run(["node", "render.js"], cwd=HERE, input=job, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        pages = json.loads(run.stdout)
        for name, each in pages.items():
            assert (name, each["requests"], each["errors"], each["overflows"]) == (name, [], [], False)
            assert not [word for word in ("undefined", "NaN", "[object", "Invalid Date") if word in each["text"]]
        return pages

    return draw


@pytest.mark.parametrize(("theme", "background"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(23, 25, 29)")])
async def test_each_tool_is_drawn(draw, assistant, theme, background):
    pages = await draw(assistant, CALLS, theme)
    assert {page["background"] for page in pages.values()} == {background}
    assert "97.7% critical" in pages["topology"]["bars"]
    assert "3 of 3 nodes online" in pages["topology"]["text"]
    assert "Backups on pve1" in pages["health"]["text"]
    assert "97.7% critical" in pages["backups"]["bars"]
    assert "scratch" in pages["backups"]["text"]
    assert pages["guest"]["charts"] >= 3
    assert "vzdump on pve" in pages["guest"]["text"]
    assert "analytics (106) idle" in pages["usage"]["text"]


async def test_markup_from_the_cluster_stays_text(draw, connect, sim):
    sim.name = MARKUP
    for vmid in (103, 104, 106, 202):
        guest = sim.guests[vmid]
        guest.config |= {"name" if guest.kind == "qemu" else "hostname": MARKUP, "description": MARKUP}
    sim.add_backup(999, "TrueNas_NVMe", notes="<img src=x>of a deleted guest")
    assistant = await connect(sim, target={"purpose": {"Backups": MARKUP}})
    pages = await draw(assistant, CALLS | {"error": ("get_metrics", {"guest": f"{MARKUP}?"})})
    for name, page in pages.items():
        assert "<img src=https://outside.invalid/x onerror=" in page["text"], name
        assert not {"img", "script"} & set(page["tags"])
    assert "<img src=x>of a deleted guest" in pages["backups"]["text"]


async def test_several_clusters_with_a_dead_node_fit_a_phone(draw, connect, sim):
    other = presets.build("healthy", version=8)
    other.nodes["pve3"].online = False
    pages = await draw(await connect({"home": sim, "office": other}), CALLS, width=380)
    for name, page in pages.items():
        assert "home" in page["text"], name
        assert "office: Offline: pve3" in page["text"], name
    assert "Health of office" in pages["health"]["text"]
    assert "2 of 3 nodes online" in pages["topology"]["text"]
