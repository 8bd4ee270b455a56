"""A bare client for a simulator in process."""

import httpx2


class Refusal(Exception):
    pass


class Client:
    def __init__(self, sim, acl=None):
        self.sim = sim
        sim.add_token("test@pve!token", "secret", acl)
        headers = {"Authorization": "PVEAPIToken=test@pve!token=secret"}
        self.http = httpx2.AsyncClient(transport=sim.transport(), base_url="https://pve/api2/json", headers=headers)

    async def __call__(self, method, path, **params):
        params = {name.replace("_", "-"): value for name, value in params.items()}
        response = await self.http.request(method, path, params=params)
        if response.status_code != 200:
            errors = response.json().get("errors", "") if response.status_code == 400 else ""
            raise Refusal(f"{response.status_code} {response.reason_phrase} {errors}")
        return response.json()["data"]

    async def task(self, method, path, **params):
        return self.sim.tasks[await self(method, path, **params)]

    async def verdict(self, method, path, **params):
        return (await self.task(method, path, **params)).status
