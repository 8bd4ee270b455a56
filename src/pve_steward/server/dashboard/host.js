// The conversation with the host, as the MCP Apps specification has it.

const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
const show = (text) => (document.querySelector("main").textContent = text);

addEventListener("message", ({ source, data }) => {
  if (source !== parent) return;
  if (data.id === "hello") send({ method: "ui/notifications/initialized" });
  if (data.method === "ui/notifications/tool-result") show(data.params.content[0].text);
});
send({
  id: "hello",
  method: "ui/initialize",
  params: { protocolVersion: "2026-01-26", appInfo: { name: "pve-steward", version: "1" }, appCapabilities: {} },
});
