"""The configuration keys of VMs and containers."""

from ..formats import STORAGE, pattern_format
from ..params import FORMATS, Params, boolean, choice, indexed, integer, number, string

NIC_MODELS = (
    "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er ne2k_isa ne2k_pci pcnet "
    "rtl8139 virtio vmxnet3"
)
THROTTLES = [f"{unit}{way}" for unit in ("mbps", "iops") for way in ("", "_rd", "_wr")]
_RANGES = r"\d+(-\d+)?(;\d+(-\d+)?)*"


def _volume_or_path(text: str) -> None:
    if text not in ("none", "cdrom") and not text.startswith("/"):
        FORMATS["pve-volume-id"](text)


def _flags(names: str) -> Params:
    return dict.fromkeys(names.split(), boolean())


FORMATS["pve-volume-id-or-qm-path"] = _volume_or_path
pattern_format("pve-hotplug-feature", "[01]|network|disk|cpu|memory|usb|cloudinit", "invalid hotplug feature '{}'")
pattern_format("pve-startup-order", r"((order=|up=|down=)?\d+(,|$))+", "unable to parse startup options")

_FILE: Params = {
    "file": string(required=True, bare=True, format="pve-volume-id-or-qm-path"),
    "volume": string(alias="file"),
}
_IMAGE: Params = {
    **_FILE,
    "size": string(format="disk-size"),
    "format": choice("raw qcow qed qcow2 vmdk cloop"),
    "import-from": string(format="pve-volume-id-or-qm-path"),
}
_DRIVE: Params = {
    **_IMAGE,
    **_flags("backup detect_zeroes replicate shared snapshot"),
    **{key + burst: number() if key[0] == "m" else integer() for key in THROTTLES for burst in ("", "_max")},
    **{f"{key.removeprefix('m')}_max_length": integer(minimum=1) for key in THROTTLES},
    **dict.fromkeys(("bps", "bps_rd", "bps_wr"), integer()),
    **{f"{key}_length": integer(alias=f"{key}_max_length") for key in ("bps_rd", "bps_wr", "iops_rd", "iops_wr")},
    "aio": choice("native threads io_uring"),
    "cache": choice("none writethrough writeback unsafe directsync"),
    "discard": choice("ignore on"),
    "media": choice("cdrom disk"),
    "rerror": choice("ignore report stop"),
    "werror": choice("enospc ignore report stop"),
    "serial": string(format="urlencoded", max_length=60),
}
_SATA: Params = {**_DRIVE, "ssd": boolean(), "wwn": string(pattern="0x[0-9a-fA-F]{16}")}
_IDE: Params = {**_SATA, "model": string(format="urlencoded", max_length=120)}
_SCSI: Params = {
    **_SATA,
    **_flags("iothread ro scsiblock"),
    "queues": integer(minimum=2),
    "product": string(max_length=16),
    "vendor": string(max_length=8),
}
_EFI: Params = {
    **_IMAGE,
    "efitype": choice("2m 4m"),
    "pre-enrolled-keys": boolean(),
    "ms-cert": choice("2011 2023 2023w 2023k"),
}
_PORT: Params = {
    **_flags("firewall link_down"),
    "bridge": string(pattern=r"[-_.\w]+"),
    "rate": number(minimum=0),
    "tag": integer(minimum=1, maximum=4094),
    "trunks": string(pattern=_RANGES),
}
_ADDRESSES: Params = {
    "ip": string(format="pve-ipv4-config"),
    "ip6": string(format="pve-ipv6-config"),
    "gw": string(format="ipv4"),
    "gw6": string(format="ipv6"),
}
VM_NIC: Params = {
    **_PORT,
    **dict.fromkeys(NIC_MODELS.split(), string(alias="macaddr", names="model")),
    "model": choice(NIC_MODELS, required=True, bare=True),
    "macaddr": string(format="mac-addr"),
    "mtu": integer(minimum=1, maximum=65520),
    "queues": integer(minimum=0, maximum=64),
}
CT_NIC: Params = {
    **_PORT,
    **_ADDRESSES,
    "name": string(required=True, pattern=r"[-_.\w]+"),
    "hwaddr": string(format="mac-addr"),
    "host-managed": boolean(),
    "mtu": integer(minimum=64, maximum=65535),
    "type": choice("veth"),
}
_ROOTFS: Params = {
    **_flags("acl quota replicate ro shared"),
    "volume": string(required=True, bare=True),
    "size": string(format="disk-size"),
    "mountoptions": string(),
}
_PCI: Params = {
    **_flags("pcie rombar x-vga legacy-igd"),
    **dict.fromkeys(("mdev", "romfile", "vendor-id", "device-id", "sub-vendor-id", "sub-device-id"), string()),
    "host": string(bare=True),
    "mapping": string(format="pve-configid"),
}
_AGENT: Params = {
    **_flags("fstrim_cloned_disks freeze-fs freeze-fs-on-backup"),
    "enabled": boolean(required=True, bare=True),
    "type": choice("virtio isa"),
}
_VGA: Params = {
    "type": choice(
        "cirrus qxl qxl2 qxl3 qxl4 none serial0 serial1 serial2 serial3 std virtio virtio-gl vmware", bare=True
    ),
    "memory": integer(minimum=4, maximum=512),
    "clipboard": choice("vnc"),
}

_COMMON: Params = {
    "description": string("Notes.", max_length=8192),
    "hookscript": string("Script that the node runs around starts and stops.", format="pve-volume-id"),
    "nameserver": string("DNS servers.", format="address-list"),
    "onboot": boolean("Start with the node."),
    "protection": boolean("Forbid removing the guest or its disks."),
    "searchdomain": string("DNS search domains."),
    "startup": string("Order and delays when the node starts and stops.", format="pve-startup-order"),
    "tags": string("Labels.", format="pve-tag-list"),
    "template": boolean("Whether this is a template."),
}

_VM: Params = {
    **_COMMON,
    **_flags("acpi autostart ciupgrade freeze keephugepages kvm localtime numa reboot tablet tdf"),
    **dict.fromkeys(("affinity", "amd-sev", "args", "audio0", "cicustom", "ivshmem", "rng0"), string()),
    **dict.fromkeys(("spice_enhancements", "startdate", "vmgenid", "watchdog"), string()),
    "agent": string("Whether and how to talk to the guest agent.", format=_AGENT),
    "allow-ksm": boolean("Let the node share identical memory pages.", versions=(9,)),
    "arch": choice("x86_64 aarch64"),
    "balloon": integer("Least memory in MiB; 0 turns ballooning off.", minimum=0),
    "bios": choice("seabios ovmf", "Firmware."),
    "boot": string("Boot order.", format={"legacy": string(bare=True, pattern="[acdn]{1,4}"), "order": string()}),
    "bootdisk": string(pattern=r"(ide|sata|scsi|virtio)\d+"),
    "cdrom": string("Another name for ide2.", format=_IDE),
    "cipassword": string("Password that cloud-init sets."),
    "citype": choice("configdrive2 nocloud opennebula"),
    "ciuser": string("User that cloud-init sets up."),
    "cores": integer("Cores per socket.", minimum=1),
    "cpu": string("CPU model and flags."),
    "cpulimit": number("Cap on CPU time, in cores; 0 is none.", minimum=0, maximum=128),
    "cpuunits": integer("CPU weight.", minimum=1, maximum=262144),
    "efidisk0": string("Disk for EFI variables.", format=_EFI),
    "hotplug": string("What may change while the VM runs.", format="pve-hotplug-feature-list"),
    "hugepages": choice("any 2 1024"),
    "intel-tdx": string(versions=(9,)),
    "keyboard": choice(
        "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr"
    ),
    "lock": choice("backup clone create migrate rollback snapshot snapshot-delete suspending suspended"),
    "machine": string("Machine type."),
    "memory": string("Memory in MiB.", format={"current": integer(required=True, bare=True, minimum=16)}),
    "migrate_downtime": number(minimum=0),
    "migrate_speed": integer(minimum=0),
    "name": string("Name of the VM.", format="dns-name"),
    "ostype": choice("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris", "Kind of system."),
    "scsihw": choice("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi", "SCSI controller."),
    "shares": integer(minimum=0, maximum=50000),
    "smbios1": string(max_length=512),
    "smp": integer(minimum=1),
    "sockets": integer("CPU sockets.", minimum=1),
    "sshkeys": string("Public keys that cloud-init installs, percent-encoded.", format="urlencoded"),
    "tpmstate0": string("Disk for the TPM's state.", format={**_IMAGE, "version": choice("v1.2 v2.0")}),
    "vcpus": integer("CPUs that are plugged in.", minimum=1),
    "vga": string("Display.", format=_VGA),
    "vmstatestorage": STORAGE,
    **indexed("ide", 4, string("IDE disk or CD drive.", format=_IDE)),
    **indexed("sata", 6, string("SATA disk or CD drive.", format=_SATA)),
    **indexed("scsi", 31, string("SCSI disk or CD drive.", format=_SCSI)),
    **indexed("virtio", 16, string("VirtIO disk.", format={**_DRIVE, **_flags("iothread ro")})),
    **indexed("unused", 256, string("Detached volume.", format=_FILE)),
    **indexed("net", 32, string("Network card.", format=VM_NIC)),
    **indexed("ipconfig", 32, string("Addresses that cloud-init gives a network card.", format=_ADDRESSES)),
    **indexed("hostpci", 16, string("PCI device of the node.", format=_PCI)),
    **indexed("usb", 14, string(format={"host": string(bare=True), "mapping": string(), "usb3": boolean()})),
    **indexed("serial", 4, string(pattern="(/dev/.+|socket)")),
    **indexed("parallel", 3, string(pattern=r"/dev/parport\d+|/dev/usb/lp\d+")),
    **indexed("numa", 8, string()),
    **indexed("virtiofs", 10, string()),
}

_CT: Params = {
    **_COMMON,
    **_flags("console debug"),
    "arch": choice("amd64 i386 arm64 armhf riscv32 riscv64"),
    "cmode": choice("shell console tty"),
    "cores": integer("Cores it may use.", minimum=1, maximum=8192),
    "cpulimit": number("Cap on CPU time, in cores; 0 is none.", minimum=0, maximum=8192),
    "cpuunits": integer("CPU weight.", minimum=0, maximum=500000),
    "entrypoint": string(versions=(9,)),
    "env": string(versions=(9,)),
    "features": string(format={**_flags("force_rw_sys fuse keyctl mknod nesting"), "mount": string()}),
    "hostname": string("Name of the container.", format="dns-name", max_length=255),
    "lock": choice("backup create destroyed disk fstrim migrate mounted rollback snapshot snapshot-delete"),
    "memory": integer("Memory in MiB.", minimum=16),
    "ostype": choice("debian devuan ubuntu centos fedora opensuse archlinux alpine gentoo nixos unmanaged"),
    "rootfs": string("Root volume.", format=_ROOTFS),
    "swap": integer("Swap in MiB.", minimum=0),
    "timezone": string(),
    "tty": integer(minimum=0, maximum=6),
    "unprivileged": boolean("Map the container's root to an ordinary user of the node."),
    **indexed(
        "mp", 256, string("Mount point.", format={**_ROOTFS, **_flags("backup keepattrs"), "mp": string(required=True)})
    ),
    **indexed("unused", 256, string("Detached volume.", format={"volume": _ROOTFS["volume"]})),
    **indexed("net", 32, string("Network card.", format=CT_NIC)),
    **indexed("dev", 256, string("Device of the node.")),
}

KEYS = {"qemu": _VM, "lxc": _CT}


def family(key: str) -> str:
    """`net` for net0. Keys without an index stay as they are."""
    return key if key in ("smbios1", "audio0", "rng0") else key.rstrip("0123456789")
