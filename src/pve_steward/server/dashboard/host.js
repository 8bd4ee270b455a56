// The conversation with the host, as the MCP Apps specification has it.

const root = document.documentElement;
const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
const show = (content) => document.querySelector("main").replaceChildren(content);

function adopt({ theme } = {}) {
  if (theme) root.style.colorScheme = theme;
}

function reportHeight() {
  send({ method: "ui/notifications/size-changed", params: { height: Math.ceil(root.getBoundingClientRect().height) } });
}

const NOTIFICATIONS = new Map([
  ["ui/notifications/tool-result", (result) => show(page(result))],
  ["ui/notifications/tool-cancelled", () => show(h("p.quiet", "The call was cancelled."))],
  ["ui/notifications/host-context-changed", adopt],
]);

addEventListener("message", ({ source, data }) => {
  if (source !== parent || data?.jsonrpc !== "2.0") return;
  if (data.method === undefined) {
    adopt(data.result?.hostContext);
    send({ method: "ui/notifications/initialized" });
    new ResizeObserver(reportHeight).observe(root);
  } else if (data.id === undefined) {
    NOTIFICATIONS.get(data.method)?.(data.params);
  } else {
    const isKnown = ["ping", "ui/resource-teardown"].includes(data.method);
    send({ id: data.id, ...(isKnown ? { result: {} } : { error: { code: -32601, message: "Method not found" } }) });
  }
});

send({
  id: 1,
  method: "ui/initialize",
  params: { protocolVersion: "2026-01-26", appInfo: { name: "pve-steward", version: "1" }, appCapabilities: {} },
});
