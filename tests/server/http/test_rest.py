"""Status codes, limits, the OpenAPI document and the metrics."""

import asyncio
import math
import sys

import pytest
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from pve_steward.simulator import Fault, presets
from tests.clock import skip, until
from tests.server.http.site import bearer, key_of

TEAM = {"ann": {"access": "full", "approver": True}, "bob": {}}


async def test_each_outcome_has_a_fitting_status(serve, sim):
    site = await serve(sim, TEAM)

    async def status(tool, caller="ann", **arguments):
        return (await site.post(caller, f"/api/{tool}", **arguments)).status_code

    assert await status("get_guest", guest="web") == 200
    assert await status("get_guest", gest="web") == 400
    assert await status("get_guest", guest="wob") == 404
    assert await status("no_such_tool") == 404
    assert await status("power_guests", "bob", guests="web", action="stop") == 403
    assert (await site.get("ann", "/api/get_guest")).status_code == 405

    plan = await site.post("ann", "/api/power_guests", guests="web", action="stop")
    confirmed = {name: plan.json()[name] for name in ("plan_id", "confirm")}
    assert plan.status_code == 202
    assert [await status("apply_plan", **confirmed) for _ in range(2)] == [200, 409]
    assert sim.guests[100].status == "stopped"

    sim.faults.append(Fault(method="POST", task_error="start failed"))
    assert await status("power_guests", guests="web", action="start") == 424
    sim.faults.append(Fault(drop="connect"))
    assert await status("list_guests") == 502
    assert (await site.http.get("/readyz")).status_code == 503
    assert (await site.http.get("/healthz")).status_code == 200


async def test_a_body_that_is_no_json_object_is_a_clear_400(serve, sim):
    site = await serve(sim, TEAM)
    for body in (b"[]", b"{", b"guest=web", b'{"a":"\xff"}', b'{"a":"\\ud800"}', b'{"a":' + b"[" * 100_000):
        answer = await site.http.post("/api/list_guests", content=body, headers=bearer(key_of("ann")))
        assert (answer.status_code, answer.json()["error"]["code"]) == (400, "invalid_argument")


@pytest.mark.parametrize("path", ["/mcp", "/api/list_guests"])
async def test_a_large_body_gets_413_whether_or_not_it_declares_its_length(serve, sim, path):
    site = await serve(sim, TEAM, http={"max_body_kib": 1})

    async def chunks():
        for _ in range(3):
            yield b" " * 500

    for body in (b" " * 1025, chunks()):
        assert (await site.http.post(path, content=body, headers=bearer(key_of("ann")))).status_code == 413
    assert not sim.requests


async def test_a_caller_past_its_rate_gets_429_and_others_go_on(serve, sim):
    site = await serve(sim, TEAM, http={"requests_per_minute": 2})
    answers = [await site.post("ann", "/api/list_guests") for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert 0 < int(answers[2].headers["retry-after"]) <= 30
    assert (await site.post("bob", "/api/list_guests")).status_code == 200


async def test_a_caller_with_too_many_open_requests_gets_429_until_one_ends(serve, sim):
    site = await serve(sim, TEAM, http={"max_in_flight": 1})
    sim.faults.append(slow := Fault(delay=10, times=1))
    held = asyncio.create_task(site.post("ann", "/api/list_guests"))
    await until(lambda: slow.hits)
    assert [(await site.get(name, "/openapi.json")).status_code for name in TEAM] == [429, 200]
    await skip(10)
    await held
    assert (await site.get("ann", "/openapi.json")).status_code == 200


async def test_the_default_limits_serve_fifty_callers_on_one_key(serve, sim):
    site = await serve(sim, TEAM)
    sim.faults.append(Fault(delay=0.05))
    answers = await asyncio.gather(*(site.post("bob", "/api/list_guests") for _ in range(100)))
    assert {answer.status_code for answer in answers} == {200}


async def test_the_openapi_document_is_valid_and_lists_what_its_caller_may_use(serve, sim):
    site = await serve({"a": sim, "b": presets.build("healthy")}, TEAM)
    ann, bob = [(await site.get(name, "/openapi.json")).json() for name in TEAM]
    validate(ann)
    assert {"/approvals", "/api/power_guests"} <= set(ann["paths"])
    assert set(bob["paths"]) == {f"/api/{name}" for name in (await site.mcp("bob")).tools}


@pytest.mark.invalid_requests
@pytest.mark.timeout(300)
async def test_schemathesis_finds_no_server_error_and_no_answer_off_its_schema(serve, sim, tmp_path):
    site = await serve(sim, TEAM, confirm="safe")
    fuzzer = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {key_of('ann')}", "--max-examples", "10", "--seed", "1"),
        *("--checks", "not_a_server_error,status_code_conformance,response_schema_conformance"),
        *("--phases", "coverage,fuzzing", "--suppress-health-check", "all"),
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
    )
    report, _ = await fuzzer.communicate()
    assert fuzzer.returncode == 0, report.decode()
    reached = {labels["tool"] for labels, _ in await samples(site, "ann", "calls_total")}
    assert reached >= set((await site.mcp("ann")).tools)


async def samples(site, caller, name):
    families = text_string_to_metric_families((await site.get(caller, "/metrics")).text)
    every = [sample for family in families for sample in family.samples]
    return [(sample.labels, sample.value) for sample in every if sample.name == f"pve_steward_{name}"]


async def value(site, caller, name, /, **labels):
    [found] = [value for own, value in await samples(site, caller, name) if own.items() >= labels.items()]
    return found


async def test_prometheus_reads_calls_jobs_storage_and_backup_ages(serve, sim):
    site = await serve(sim, TEAM)
    await site.post("ann", "/api/power_guests", guests="build", action="start")
    await site.post("ann", "/api/get_guest", guest="wob")
    assert await value(site, "bob", "calls_total", tool="get_guest", outcome="not_found") == 1
    assert await value(site, "bob", "call_seconds_count", tool="power_guests") == 1
    assert await value(site, "bob", "proxmox_requests_total", target="lab", method="POST") == 1
    assert await value(site, "bob", "jobs", status="done") == 1
    used, size = [await value(site, "bob", f"storage_{each}_bytes", storage="Backups") for each in ("used", "size")]
    assert round(used / size, 3) == 0.977
    assert 0 < await value(site, "bob", "backup_age_seconds", name="web") < 25 * 3600
    assert await value(site, "bob", "backup_age_seconds", name="scratch") == math.inf


async def test_metrics_keep_to_the_callers_grant(serve, sim):
    clients = {
        "lab": {"allow": {"guests": ["wiki"], "storages": ["TrueNas_NVMe"]}},
        "away": {"targets": ["b"]},
        "few": {"tools": ["snapshots"]},
    }
    site = await serve({"a": sim, "b": presets.build("healthy")}, clients)
    assert {labels["name"] for labels, _ in await samples(site, "lab", "backup_age_seconds")} == {"wiki"}
    assert {labels["storage"] for labels, _ in await samples(site, "lab", "storage_used_bytes")} == {"TrueNas_NVMe"}
    assert not await samples(site, "lab", "jobs")
    assert 'target="a"' not in (await site.get("away", "/metrics")).text
    assert not await samples(site, "few", "backup_age_seconds") + await samples(site, "few", "storage_used_bytes")


async def test_what_a_scrape_cannot_see_has_no_sample(serve, sim):
    site = await serve(sim, TEAM)
    sim.faults.append(Fault(path="*/storage/TrueNas_NVMe/*", status=500, message="storage is not online"))
    assert "scratch" not in [labels["name"] for labels, _ in await samples(site, "bob", "backup_age_seconds")]
    assert await value(site, "bob", "scrape_warnings") == 1
    sim.faults.append(Fault(drop="connect"))
    assert await value(site, "bob", "cluster_up") == 0
    assert not await samples(site, "bob", "storage_used_bytes")


async def test_a_read_only_token_scrapes_a_sound_cluster_without_a_warning(serve):
    auditor = {"token_id": presets.AUDITOR_TOKEN_ID, "token_secret": presets.AUDITOR_SECRET}
    site = await serve(presets.build("healthy"), TEAM, lab=auditor)
    assert await value(site, "bob", "scrape_warnings") == 0
    assert await value(site, "bob", "backup_age_seconds", name="web") < 48 * 3600
