// Applies a plan as a task, quits, and follows the task through a new server.
// Usage: node tasks.js ENDING ARGUMENTS COMMAND...
import { Client } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [ending, change, command, ...args] = process.argv.slice(2);

async function connect() {
  const tasks = new TasksClientExtension();
  const options = { versionNegotiation: { mode: "auto" }, extensions: [tasks] };
  const client = new Client({ name: "typescript", version: "1.0.0" }, options);
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  return tasks;
}

const first = await connect();
const planned = await first.callTool({ name: "power_guests", arguments: JSON.parse(change) });
const { plan_id, confirm } = planned.result.structuredContent;
const { task } = await first.callTool({ name: "apply_plan", arguments: { plan_id, confirm, wait_seconds: 2 } });
await first.client.close();

const second = await connect();
if (ending === "cancel") await second.cancel(task.taskId);
console.log((await second.get(task.taskId)).status);
console.log(JSON.stringify(await second.waitFor(task.taskId)));
await second.client.close();
