// Reads a guest and stops it, approving the server's prompt. Usage: node confirm.js CLIENT COMMAND...
const [kind, command, ...args] = process.argv.slice(2);
const identity = { name: `typescript ${kind}`, version: "1.0.0" };
const options = { capabilities: { elicitation: { form: {} } } };
const server = { command, args, env: process.env };

const prompts = [];
function approve(request) {
  prompts.push(request.params.message);
  return { action: "accept", content: { approve: "Yes" } };
}

async function connectV1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(identity, options);
  client.setRequestHandler(ElicitRequestSchema, approve);
  await client.connect(new StdioClientTransport(server));
  return client;
}

async function connectV2(era) {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(identity, { ...options, ...era });
  client.setRequestHandler("elicitation/create", approve);
  await client.connect(new StdioClientTransport(server));
  return client;
}

const client = await {
  v1: connectV1,
  "v2-handshake": () => connectV2({}),
  "v2-modern": () => connectV2({ versionNegotiation: { mode: "auto" } }),
}[kind]();

// Once it has listed the tools, a client holds each result against its output schema.
await client.listTools();
const read = await client.callTool({ name: "get_guest", arguments: { guest: "100" } });
const change = await client.callTool({ name: "power_guests", arguments: { guests: ["web"], action: "stop" } });
const version = client.getNegotiatedProtocolVersion?.() ?? null;
console.log(JSON.stringify({ version, read: read.structuredContent, change: change.structuredContent, prompts }));
await client.close();
