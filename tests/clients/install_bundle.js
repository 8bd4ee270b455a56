// Prints how a host starts an unpacked bundle: node install_bundle.js FOLDER ANSWERS_AS_JSON
import { readFileSync } from "node:fs";
import { join, sep } from "node:path";
import { getMcpConfigForManifest } from "@anthropic-ai/mcpb";

const [extensionPath, answers] = process.argv.slice(2);
const manifest = JSON.parse(readFileSync(join(extensionPath, "manifest.json"), "utf8"));
const userConfig = JSON.parse(answers);
const server = await getMcpConfigForManifest({ manifest, extensionPath, userConfig, systemDirs: {}, pathSeparator: sep });
console.log(JSON.stringify(server));
