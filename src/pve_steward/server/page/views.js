// What the page draws. Text only ever becomes a text node, so nothing from the cluster can be markup.

const UNGROUPED_STEPS = 10;
const RISKS = {
  safe: "It only adds, or can be undone.",
  disruptive: "It interrupts a service, or alters how one runs.",
  destructive: "It may not be possible to undo this.",
};
const OUTCOMES = {
  approved: ["info", "Approved", "It runs when the assistant applies it."],
  running: ["info", "Running", "The job goes on if you close this tab."],
  done: ["safe", "Done", "You can close this tab."],
  declined: ["quiet", "Declined", "Nothing was sent. You can close this tab."],
  expired: ["quiet", "Too late", "Ask the assistant for a new plan."],
  failed: ["destructive", "Failed", ""],
  partial: ["destructive", "Partly done", ""],
  unknown: ["disruptive", "Outcome unknown", "Look at the cluster before you try again."],
};
const STEP_TONES = { done: "safe", failed: "destructive", unknown: "disruptive", sending: "info", running: "info" };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

function button(label, className, onClick) {
  const made = element("button", className, label);
  made.addEventListener("click", onClick);
  return made;
}

// Invisible characters could hide or reorder what the approver reads, so they are spelled out.
function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}

function sentence(text) {
  return visible(text.charAt(0).toUpperCase() + text.slice(1));
}

function notice(tone, title, text) {
  return element("div", `notice ${tone}`, element("b", "", title), text && element("p", "", visible(text)));
}

function stepView(step) {
  const params = Object.entries(step.params).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  return element(
    "li",
    "step",
    element("span", `badge ${step.risk}`, step.risk),
    element("p", "", sentence(step.summary)),
    element("code", "", visible([step.method, step.path, ...params].join(" "))),
    element("p", "detail"),
  );
}

function section(title, ...content) {
  return element("section", "", element("h2", "", title), ...content);
}

function listOf(tag, className, items) {
  const list = element(tag, className);
  // A plan may have more steps than a call can have arguments.
  for (const item of items) list.append(item);
  return list;
}

function planView(plan) {
  const fact = (name, value, more) =>
    element("div", "", element("dt", "", name), element("dd", "", visible(value)), element("dd", "hint", visible(more)));
  const lines = (texts) => texts.map((text) => element("li", "", visible(text)));
  const count = plan.steps.length;
  return [
    element("p", "risk", element("span", `badge ${plan.risk}`, plan.risk), RISKS[plan.risk]),
    element("h1", plan.summary.length > 160 ? "long" : "", sentence(plan.summary)),
    element(
      "dl",
      "",
      fact("Cluster", plan.target, `as ${plan.address}`),
      fact("Asked by", plan.caller, `through ${plan.client}, plan ${plan.plan_id}`),
    ),
    plan.warnings.length && section("Take note", listOf("ul", "notice disruptive", lines(plan.warnings))),
    count > UNGROUPED_STEPS && section("In short, the worst first", listOf("ul", "overview", lines(plan.overview))),
    section(count === 1 ? "1 step" : `${count} steps`, listOf("ol", "steps", plan.steps.map(stepView))),
  ].filter(Boolean);
}

function outcomeView(progress) {
  const [tone, title, advice] = OUTCOMES[progress.status];
  const detail = progress.detail.replace(/\.?$/, progress.detail ? "." : "");
  const view = notice(tone, title, `${detail} ${advice}`.trim());
  if (progress.status === "running") {
    const bar = element("progress", "");
    bar.max = progress.steps.length;
    bar.value = progress.steps.filter((step) => !["waiting", "sending", "running"].includes(step.status)).length;
    bar.ariaLabel = "Steps that have ended";
    view.append(bar);
  }
  return view;
}

function showStepProgress(steps) {
  const views = document.querySelectorAll(".step");
  steps.forEach((step, number) => {
    const badge = views[number].querySelector(".badge");
    badge.className = `badge ${STEP_TONES[step.status] ?? "quiet"}`;
    badge.textContent = step.status;
    views[number].querySelector(".detail").textContent = visible(step.detail);
  });
}

function listView(plans, onChoose) {
  const row = (plan) => {
    const choice = button("", "choice", () => onChoose(plan));
    choice.append(
      element("span", "between", element("b", "", sentence(plan.summary)), element("span", `badge ${plan.risk}`, plan.risk)),
      element("span", "hint", visible(`${plan.caller} on ${plan.target}`)),
    );
    return element("li", "", choice);
  };
  const list = plans.length ? listOf("ul", "plans", plans.map(row)) : element("p", "hint", "No plan is waiting for you.");
  return [element("h1", "", "Plans that wait"), list];
}

function signInView(problem, onKey) {
  const input = Object.assign(element("input", ""), { type: "password", required: true, autocomplete: "current-password" });
  const form = element("form", "", element("label", "", "Your approver's key or access token", input), element("button", "primary info", "Sign in"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    onKey(input.value.trim());
  });
  return [element("h1", "", "Sign in to approve plans"), problem && notice("destructive", problem), form].filter(Boolean);
}
