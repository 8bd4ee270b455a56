"""Every option of the property strings that a guest can be given without a destructive request.

One that is not listed here is unknown to this server, so setting it is destructive.
"""

_LIMITS = (
    "bps bps_max_length bps_rd bps_rd_length bps_rd_max_length bps_wr bps_wr_length bps_wr_max_length iops iops_max "
    "iops_max_length iops_rd iops_rd_length iops_rd_max iops_rd_max_length iops_wr iops_wr_length iops_wr_max "
    "iops_wr_max_length mbps mbps_max mbps_rd mbps_rd_max mbps_wr mbps_wr_max"
)
_DISK = (
    "aio backup cache detect_zeroes discard format import-from iothread media model product queues replicate rerror ro "
    f"scsiblock serial shared size snapshot ssd vendor werror wwn cyls heads secs trans {_LIMITS}"
)
_MOUNT = "acl backup keepattrs mountoptions mp quota replicate ro shared size"

# By the config key without its number. The value without a name is always known.
_OPTIONS = {
    **dict.fromkeys(("ide", "sata", "scsi", "virtio"), _DISK),
    **dict.fromkeys(("mp", "rootfs"), _MOUNT),
    "efidisk": "efitype format import-from ms-cert pre-enrolled-keys size",
    "tpmstate": "format import-from size version",
    "net": "bridge firewall gw gw6 host-managed hwaddr ip ip6 link_down macaddr model mtu name queues rate tag trunks "
    "type",
    "ipconfig": "gw gw6 ip ip6",
    "agent": "freeze-fs freeze-fs-on-backup fstrim_cloned_disks guest-fsfreeze type",
    "audio": "device driver",
    "boot": "legacy order",
    "cpu": "flags guest-phys-bits hidden hv-vendor-id phys-bits reported-model",
    "machine": "aw-bits enable-s3 enable-s4 viommu",
    "memory": "current",
    "numa": "cpus hostnodes memory policy",
    "rng": "max_bytes period",
    "smbios": "base64 family manufacturer product serial sku uuid version",
    "spice_enhancements": "foldersharing videostreaming",
    "startup": "up down",
    "vga": "clipboard memory",
    "watchdog": "action",
}
KNOWN_OPTIONS = {family: frozenset(names.split()) for family, names in _OPTIONS.items()}
