"""Each server's best sequence of calls for each job."""

from .aiops import Aiops
from .cursor import Cursor
from .mcp_proxmox import McpProxmox
from .mcp_server import McpServer
from .plus import Plus, PlusCodeMode
from .proximo import Proximo
from .pve_mcp import PveMcp

PEERS = {
    "proxmox-mcp-plus": Plus,
    "proxmox-mcp-plus-code": PlusCodeMode,
    "proximo-proxmox": Proximo,
    "pve-mcp": PveMcp,
    "cursor-proxmox-mcp": Cursor,
    "mcp-proxmox": McpProxmox,
    "proxmox-mcp-server": McpServer,
    "proxmox-aiops": Aiops,
}
