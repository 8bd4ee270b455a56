"""Writes the golden files of risks. After a deliberate change of a rating: python -m tests.pve.review.golden_risks"""

import re
from collections import defaultdict
from pathlib import Path

from pve_steward.pve.review.risk import effect_of, is_read, refusal
from tests.api_schema import operations

VERSIONS = (8, 9)
HEADER = """\
# The risk and action of every operation of Proxmox VE {}, from the request alone; changes/hazards may raise it.
# An indented line gives the parameters that change the rating above it, each tried on its own.
# Made by: python -m tests.pve.review.golden_risks
"""
# Without these the operation is destructive, which would hide what each further parameter does.
MILDER = {
    "POST /nodes/{node}/vzdump": "remove=0&mode=snapshot",
    "POST /cluster/backup": "remove=0&mode=snapshot",
    "POST /nodes/{node}/lxc": "ostemplate=local:vztmpl/t&unprivileged=1",
    "PUT /nodes/{node}/qemu/{vmid}/unlink": "idlist=scsi1",
}
DISKS = ["tank:8", "tank:vm-100-disk-0", "tank:vm-101-disk-0", "/dev/sda"]
TEXTS = {
    **dict.fromkeys(("ide0", "sata0", "scsi0", "virtio0", "efidisk0", "tpmstate0", "mp0", "rootfs"), DISKS),
    **{key: ["net0", "unused0", "protection", "description"] for key in ("delete", "revert", "idlist")},
    "archive": ["nas:backup/vzdump-qemu-100-x.vma", "/root/x.vma"],
    "features": ["nesting=1", "mknod=1"],
    "prune-backups": ["keep-all=1", "keep-last=1"],
    "serial0": ["socket", "/dev/ttyS0"],
}


def golden_file(version):
    return Path(__file__).with_name(f"risks-{version}.txt")


def rating(request, *parameters):
    method, template, *usual = request.split()
    path = re.sub(r"{.*?}", "x", template.replace("{vmid}", "100"))
    if refusal(method, path):
        return "refused"
    if is_read(method, path):
        return "read"
    params = dict(pair.split("=", 1) for text in (*usual, *parameters) for pair in text.split("&"))
    effect = effect_of(method, path, params)
    return f"{effect.risk} {'+'.join((effect.action, *effect.also))}"


def _variations(request, declared):
    by_rating = defaultdict(list)
    for name, rule in sorted(declared.items()):
        if f"{{{name}}}" in request:
            continue
        key = name.replace("[n]", "0")
        values = [0, 1] if rule.get("type") == "boolean" else rule.get("enum") or TEXTS.get(key, [1])
        # One value stands for all that are rated alike.
        examples = {rating(request, f"{key}={value}"): f"{key}={value}" for value in reversed(values)}
        for found, example in examples.items():
            by_rating[found].append(example)
    by_rating.pop(rating(request), None)
    return [f"    {' '.join(examples)} -> {found}" for found, examples in sorted(by_rating.items())]


def text_for(version):
    lines = []
    for (method, template), info in sorted(operations(version).items(), key=lambda item: item[0][::-1]):
        bare = f"{method} {template}"
        for request in [bare, f"{bare} {MILDER[bare]}"] if bare in MILDER else [bare]:
            lines.append(f"{request} -> {rating(request)}")
            lines += _variations(request, info.get("parameters", {}).get("properties", {}))
    return HEADER.format(version) + "\n".join(lines) + "\n"


if __name__ == "__main__":
    for each in VERSIONS:
        golden_file(each).write_text(text_for(each))
