"""The real server's recorded exchanges, replayed in order over HTTPS."""

import asyncio
import gzip
import re
import ssl
import zlib

from pve_steward.simulator.https import serve
from tests.shared import shared_lines
from tests.simulator.recorded_cluster import recorded_cluster
from tests.simulator.replaying import GENERATED, PERL_DETAIL, document, learn, translated

NOT_SIMULATED = {
    "http/root-index",
    "http/plain-http",
    "http/unknown-format",
    "http/extjs-format",
    "http/extjs-format-error",
    # Two values that Proxmox lets through validation and then cannot store.
    "param/integer-form-plus",
    "param/integer-json-null",
}


async def send(served, context, request, ours):
    padding = request.get("body_append", {"text": "", "times": 0})
    body = translated(request["body"] or "", ours) + padding["text"] * padding["times"]
    headers = "".join(f"{name}: {value}\r\n" for name, value in request["headers"].items())
    head = f"{request['method']} {request['path']} HTTP/1.1\r\nHost: pve1\r\nConnection: close\r\n{headers}"
    reader, writer = await asyncio.open_connection("127.0.0.1", served.port, ssl=context)
    writer.write(f"{translated(head, ours)}\r\n{body}".encode())
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    for coding, library in ((b"gzip", gzip), (b"deflate", zlib)):
        if b"Content-Encoding: " + coding in head:
            body = library.decompress(body)
    return head.split(b"\r\n")[0].decode(), body.decode()


def essence(path, status_line, body):
    """What must agree: the status, the error texts, a task's verdict, and a guest's configuration."""
    data = document(body).get("data")
    facts = {"status": PERL_DETAIL.sub("", status_line.split(" ", 1)[1]), "errors": document(body).get("errors")}
    if isinstance(data, str):
        facts["answer"] = data.split(":")[5:7] if data.startswith("UPID:") else data
    elif isinstance(data, dict) and "/tasks/" in path:
        facts["verdict"] = (data["status"], data.get("exitstatus"))
    elif isinstance(data, dict) and re.search(r"/\d+/config", path):
        facts["config"] = {key: GENERATED.sub("*", v) if isinstance(v, str) else v for key, v in data.items()}
    elif re.search(r"/(resources|qemu|lxc|pending|snapshot)\b[^/]*$", path) and isinstance(data, list):
        facts["rows"] = len(data)
    return facts


async def test_the_simulator_answers_as_the_real_server_did(tmp_path):
    exchanges = shared_lines("pve/wire.jsonl")
    assert {each["name"] for each in exchanges} >= NOT_SIMULATED
    sim, ours, mismatches = recorded_cluster(), {}, []
    async with serve(sim, directory=tmp_path) as served:
        context = ssl.create_default_context(cafile=served.ca_file)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        for each in exchanges:
            name, request, real = each["name"], each["request"], each["response"]
            if name in NOT_SIMULATED:
                continue
            if name == "busy/snapshot":
                sim.guests[107].config_held, sim.task_seconds = True, 60
            status_line, body = await send(served, context, request, ours)
            learn(ours, document(real["body"]).get("data"), document(body).get("data"))
            expected = essence(request["path"], real["status_line"], real["body"])
            if (seen := essence(request["path"], status_line, body)) != expected:
                mismatches.append(f"{name}\n  real: {expected}\n  ours: {seen}")
    assert not mismatches, "\n".join(mismatches)
