// Applies a plan, and ends in the way that is named once a line arrives on standard input.
// Usage: node outlive.js ENDING ARGUMENTS COMMAND...
import { once } from "node:events";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [ending, change, command, ...args] = process.argv.slice(2);
const transport = new StdioClientTransport({ command, args, env: process.env });
const client = new Client({ name: "typescript", version: "1.0.0" });
await client.connect(transport);

const planned = await client.callTool({ name: "power_guests", arguments: JSON.parse(change) });
const { plan_id, confirm } = planned.structuredContent;
const options = ending === "timeout" ? { timeout: 1000 } : {};
const applying = client.callTool({ name: "apply_plan", arguments: { plan_id, confirm } }, undefined, options);
const failure = applying.then(() => "none", String);

await once(process.stdin, "data");
if (ending === "closed input") await client.close();
if (ending.startsWith("SIG")) process.kill(transport.pid, ending);
console.log(await failure);
await client.close();
process.exit();
