"""Arguments that creating, cloning and configuring a guest share."""

from typing import Annotated, Any

from pve_steward.pve.inventory.ids import FIRST_ID, LAST_ID
from pve_steward.toolkit.arguments import about

NewName = Annotated[str, about("Guest name, as in DNS")]
NewId = Annotated[int, about("100 up; default next free", ge=FIRST_ID, le=LAST_ID)]
Pool = Annotated[str, about("Pool to join")]
Cores = Annotated[int, about("CPU cores, 1-8192", ge=1, le=8192)]
Memory = Annotated[str, about("8G or +2G")]
Vlan = Annotated[int, about("1-4094; 0 none", ge=0, le=4094)]
Ip = Annotated[str, about("dhcp or 192.0.2.5/24")]
Gateway = Annotated[str, about("Router IP")]
User = Annotated[str, about("Cloud-init user; VMs only")]
Password = Annotated[str, about("For the login; 5+ characters", min_length=5, max_length=1024)]
SshKeys = Annotated[str, about("Public keys, one a line", max_length=65536)]
Start = Annotated[bool, about("Start it and report its IP")]
Options = Annotated[dict[str, Any], about("Other Proxmox keys")]
