"""What Proxmox lets our token do. Its lists are filtered silently, so an empty one proves nothing without this."""

from dataclasses import dataclass

from pve_steward.proxmox.reader import Reader


@dataclass(frozen=True)
class Rights:
    by_path: dict[str, dict[str, bool]]
    """Privileges by path. The flag says whether one propagates; it is granted either way."""

    def has(self, path: str, privilege: str) -> bool:
        if path in self.by_path:
            return privilege in self.by_path[path]
        while path != "/":
            path = path.rpartition("/")[0] or "/"
            if path in self.by_path:
                return self.by_path[path].get(privilege, False)
        return False

    def has_everywhere(self, root: str, privilege: str) -> bool:
        """On everything below a path such as `/vms`, with no exception."""
        below = (path for path in self.by_path if path.startswith(f"{root}/"))
        return self.has(f"{root}/*", privilege) and all(self.has(path, privilege) for path in below)

    def has_anywhere(self, privilege: str) -> bool:
        return any(privilege in privileges for privileges in self.by_path.values())


async def read_rights(api: Reader) -> Rights:
    return Rights(await api.get("/access/permissions", dict[str, dict[str, bool]]))
