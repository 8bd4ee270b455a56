// Reads {chromium, html, directory, scenes: {name: {result, theme, width}}} from standard input,
// saves a screenshot of each scene, and prints what each page holds.
import { readFileSync } from "node:fs";
import { buildSync } from "esbuild";
import { chromium } from "playwright-core";

const job = JSON.parse(readFileSync(0, "utf8"));
const [host] = buildSync({ entryPoints: ["host.js"], bundle: true, write: false }).outputFiles;
const browser = await chromium.launch({ executablePath: job.chromium, args: ["--disable-gpu", "--disable-quic"] });
const seen = {};

for (const [name, { result, theme, width }] of Object.entries(job.scenes)) {
  const page = await browser.newPage({ viewport: { width, height: 2400 }, deviceScaleFactor: 1.5, offline: true });
  const [requests, errors] = [[], []];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  await page.setContent('<body style="margin: 0">');
  await page.addScriptTag({ content: host.text });
  await page.evaluate((scene) => showResult(...scene), [job.html, result, theme]);

  const frame = page.frames()[1];
  await frame.waitForSelector("main > :not(.quiet)");
  // Holds only once the host has been told the page's height.
  await frame.waitForFunction(() => Math.abs(innerHeight - document.body.offsetHeight) <= 1);
  await page.locator("iframe").screenshot({ path: `${job.directory}/${name}.png` });
  const content = await frame.evaluate(() => ({
    text: document.body.innerText,
    tags: [...new Set([...document.querySelectorAll("main *")].map((element) => element.localName))],
    bars: [...document.querySelectorAll(".fill")].map((fill) => `${fill.style.width} ${fill.classList[1] ?? ""}`.trim()),
    charts: document.querySelectorAll("svg").length,
    background: getComputedStyle(document.body).backgroundColor,
    overflows: document.documentElement.scrollWidth > innerWidth,
  }));
  await page.evaluate((other) => bridge.setHostContext({ theme: other }), theme === "dark" ? "light" : "dark");
  await frame.waitForFunction((before) => getComputedStyle(document.body).backgroundColor !== before, content.background);
  await page.evaluate(() => bridge.teardownResource({}));
  seen[name] = { ...content, requests, errors };
  await page.close();
}
await browser.close();
console.log(JSON.stringify(seen));
