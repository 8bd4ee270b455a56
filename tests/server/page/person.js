// A person at the page. Reads {chromium, directory, url, key, press, theme, width} from standard input,
// saves screenshots, and prints what the page showed.
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const { chromium: executablePath, directory, url, key, press, theme, width } = JSON.parse(readFileSync(0, "utf8"));
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width, height: 720 }, colorScheme: theme });
const [errors, posts] = [[], []];
page.on("pageerror", (error) => errors.push(error.message));
page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
page.on("request", (request) => request.method() === "POST" && posts.push(request.url().split("/").pop()));
const picture = (name) => page.screenshot({ path: `${directory}/${theme}-${width}-${name}.png`, fullPage: true, animations: "disabled" });

// The page's timers stand still while the typing goes on, however slow this machine is.
await page.clock.install();
await page.clock.pauseAt(Date.now() + 60_000);
// The first load is one ahead of time, as for an address that is still being typed.
await page.addInitScript(() => {
  Object.defineProperty(document, "prerendering", { value: !sessionStorage.secret });
});
await page.goto(url, { waitUntil: "networkidle" });
const postsAheadOfTime = [...posts];
await page.evaluate(() => document.dispatchEvent(new Event("prerenderingchange")));
if (key) {
  await page.getByLabel("key").fill(key);
  await page.keyboard.press("Enter");
  await page.locator(".choice").waitFor();
  await page.evaluate(() => (sessionStorage.secret = "a token that has run out"));
  await page.clock.runFor(6000);
  await page.getByLabel("key").waitFor();
  errors.length = 0;
  await page.getByLabel("key").fill(key);
  await picture("sign-in");
  await page.keyboard.press("Enter");
  await page.locator(".choice").waitFor();
  await picture("list");
  await page.locator(".choice").click();
}
const wanted = page.getByRole("button", { name: press });
await wanted.waitFor();
for (const typed of ["y", "Enter", "Tab", "Tab", "Enter", "Space", "Tab", "Enter"].slice(0, key ? 2 : undefined)) {
  await page.keyboard.press(typed);
}
const postsWhileTyping = [...posts];
await page.clock.resume();
if (!key) await page.reload();

await page.locator(".decision[aria-disabled=false]").first().waitFor();
await picture("waiting");
const plan = await page.evaluate(() => ({
  text: document.body.innerText,
  address: location.href,
  images: document.images.length,
  background: getComputedStyle(document.body).backgroundColor,
  overflows: document.documentElement.scrollWidth > innerWidth,
}));
while (!(await wanted.evaluate((button) => button === document.activeElement))) await page.keyboard.press("Tab");
await page.locator(".decision[aria-disabled=false]").first().waitFor();
await page.keyboard.press("Enter");
await page.locator("footer.decided").waitFor();
await picture("decided");
await page.getByText("You can close this tab").waitFor();
await picture("ended");
console.log(JSON.stringify({ ...plan, errors, postsAheadOfTime, postsWhileTyping, outcome: await page.getByRole("status").innerText() }));
await browser.close();
