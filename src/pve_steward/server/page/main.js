// Signs in, and follows a plan to its end. The secret is kept for this tab and origin alone: a cookie would also go
// to every other port of this machine.

const POLL_MILLISECONDS = 1000;
const UNFINISHED = ["waiting", "approved", "running"];
const byKey = document.documentElement.dataset.signIn === "key";
const main = document.querySelector("main");
const nav = document.querySelector("nav");
let currentView;

async function request(method, path, secret = sessionStorage.secret) {
  const response = await fetch(path, { method, headers: { Authorization: `Bearer ${secret}` } });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error.message), { next: body.error.next, isSignedOut: response.status === 401 });
  return body;
}

// Returns a test of whether this view is still the one shown.
function show(title, parts, links = []) {
  const view = (currentView = {});
  document.title = `${title} · pve-steward`;
  main.replaceChildren(...parts);
  nav.replaceChildren(...links);
  return () => currentView === view;
}

function problemView(error) {
  if (error.next) return notice("destructive", error.message, error.next);
  return notice("quiet", "The server does not answer", "Ask the assistant what became of this plan.");
}

function pause() {
  return new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}

async function showPlan(plan) {
  const path = `approvals/${plan.plan_id}`;
  const timeLeft = element("span", "hint");
  const choices = element(
    "div",
    "choices",
    timeLeft,
    decisionButton("Decline", "", () => decide("decline")),
    decisionButton("Approve", `primary ${plan.risk}`, () => decide("start")),
  );
  const [refusal, outcome] = [element("div", ""), element("div", "")];
  refusal.role = "alert";
  outcome.role = "status";
  const footer = element("footer", "", refusal, outcome, choices);
  const isShown = show("Approve this change?", [...planView(plan), footer], byKey ? [button("All plans", "link", start)] : []);
  let [isOver, drawn, looks] = [false, "", Promise.resolve()];
  awaitCalm();

  async function decide(decision) {
    awaitCalm();
    await request("POST", `${path}/${decision}`).catch((error) => refusal.replaceChildren(problemView(error)));
    await look();
  }

  // One after another, so that an older answer never replaces a newer one.
  function look() {
    looks = looks.then(async () => {
      if (isOver) return;
      try {
        const progress = await request("GET", path);
        if (isShown()) draw(progress);
      } catch (error) {
        if (error.isSignedOut && byKey) return showSignIn(error.message);
        if (error.isSignedOut) choices.remove();
        [isOver, drawn] = [Boolean(error.isSignedOut), ""];
        outcome.replaceChildren(problemView(error));
      }
    });
    return looks;
  }

  function draw(progress) {
    timeLeft.textContent = `Open for ${Math.ceil(progress.seconds_left / 60)} min`;
    isOver = !UNFINISHED.includes(progress.status);
    if (progress.status === "waiting") return outcome.replaceChildren();
    if (drawn === JSON.stringify(progress)) return;
    drawn = JSON.stringify(progress);
    choices.remove();
    footer.classList.add("decided");
    outcome.replaceChildren(outcomeView(progress));
    showStepProgress(progress.steps);
    document.title = `${OUTCOMES[progress.status][1]} · pve-steward`;
  }

  while (isShown() && !isOver) {
    await look();
    await pause();
  }
}

async function showList(plans) {
  const isShown = show("Plans that wait", listView(plans, showPlan), [button("Sign out", "link", () => showSignIn())]);
  const ids = (list) => list.map((plan) => plan.plan_id).join();
  while (isShown()) {
    for (let second = 0; second < 5; second++) await pause();
    try {
      const now = await request("GET", "approvals");
      if (isShown() && ids(now.plans) !== ids(plans)) showList(now.plans);
    } catch (error) {
      // An access token lasts minutes. An old list must not pass for the present one.
      if (isShown() && error.isSignedOut) showSignIn(error.message);
    }
  }
}

function showSignIn(problem) {
  sessionStorage.clear();
  const signIn = (key) => {
    sessionStorage.secret = key;
    start();
  };
  show("Sign in", signInView(problem, signIn));
  main.querySelector("input").focus();
}

async function start() {
  if (byKey && !sessionStorage.secret) return showSignIn();
  try {
    const secret = location.hash.slice(1);
    if (secret && !byKey) {
      history.replaceState(null, "", location.pathname);
      sessionStorage.secret = (await request("POST", "sign-in", secret)).secret;
    }
    const { plans } = await request("GET", "approvals");
    byKey ? showList(plans) : showPlan(plans[0]);
  } catch (error) {
    byKey ? showSignIn(error.message) : show("Nothing to approve", [problemView(error)]);
  }
}

// A browser may put a new link in this tab without loading the page again.
addEventListener("hashchange", start);
// A page that is loaded ahead of time must not spend the link: it may never be shown, and what it stores is dropped.
if (document.prerendering) document.addEventListener("prerenderingchange", start);
else start();
