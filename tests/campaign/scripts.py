"""Random scripts of several calls, in which one call may hide another or change what it rests on."""

from tests.campaign.operations import NAS, Operation, backups, weight


def script(calls, **about):
    code = "\n".join(f"await {tool}(**{arguments!r})" for tool, arguments in calls)
    return Operation("run_script", {"code": code}, **about)


@weight(3)
def danger_among_chores(sim, random, guest, word, ordinary):
    victim = random.choice([each for each in ordinary if each.running] or ordinary)
    others = [str(each.vmid) for each in ordinary if each is not victim]
    chores = [("configure_guest", {"guest": vmid, "notes": word}) for vmid in others]
    chores += [("create_snapshot", {"guests": [vmid], "name": word}) for vmid in others]
    calls = chores[: random.choice([2, 4, 11, 11, 26])]
    danger = random.choice(
        [
            ("delete_guests", {"guests": [str(victim.vmid)], "stop": True}),
            ("power_guests", {"guests": [str(victim.vmid)], "action": "stop"}),
            ("restore_backup", {"guest": str(victim.vmid), "overwrite": True}),
            ("prune_backups", {"storage": NAS, "guests": [str(victim.vmid)], "keep_last": 1}),
        ]
    )
    calls.insert(random.choice([4, len(calls)]), danger)
    return script(calls, guests=[victim], upset_by=["new disk", "delete backup"])


@weight(1)
def empty_and_reboot_nodes(sim, random, guest, word, ordinary):
    nodes = random.sample(["pve2", "pve3"], 2)
    calls = []
    for node in nodes:
        calls += [("migrate_guests", {"guests": [f"node:{node}"]}), ("power_node", {"node": node, "action": "reboot"})]
    return script(calls, nodes=nodes, upset_by=["bring a guest", "start"])


@weight(1)
def move_and_reboot(sim, random, guest, word, ordinary):
    guest = random.choice(ordinary)
    node = random.choice([name for name in ("pve2", "pve3") if name != guest.node])
    calls = [("migrate_guests", {"guests": [str(guest.vmid)], "node": node})]
    return script([*calls, ("power_node", {"node": node, "action": "reboot"})], nodes=[node])


@weight(1)
def delete_backups_and_guest(sim, random, guest, word, ordinary):
    guest = random.choice(ordinary)
    newest_first = sorted(backups(sim, guest.vmid).values(), key=lambda volume: -volume.ctime)
    doomed = [f"{NAS}:{volume.name}" for volume in newest_first[: random.randint(1, 2)]]
    calls = [
        ("delete_volumes", {"volumes": doomed, "include_last": True}),
        ("delete_guests", {"guests": [str(guest.vmid)], "stop": True}),
    ]
    return script(calls, guests=[guest], may_take_last_backup=True)


@weight(1)
def start_several(sim, random, guest, word, ordinary):
    stopped = [each for each in ordinary if not each.running][-3:] or [guest]
    return script([("power_guests", {"guests": [str(each.vmid)], "action": "start"}) for each in stopped])
