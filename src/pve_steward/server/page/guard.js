// The tab opens by itself, perhaps under fingers that are typing or clicking elsewhere. So the buttons work only once
// it has been in front for a moment without a key. After that, Tab, Enter and Space work as usual.

const CALM_MILLISECONDS = 1000;
let isArmed = false;
let calmTimer;

function setArmed(armed) {
  isArmed = armed;
  for (const each of document.querySelectorAll(".decision")) each.ariaDisabled = String(!armed);
}

function awaitCalm() {
  setArmed(false);
  clearTimeout(calmTimer);
  calmTimer = setTimeout(() => setArmed(document.hasFocus() && !document.hidden), CALM_MILLISECONDS);
}

function decisionButton(label, className, decide) {
  const made = button(label, `decision ${className}`, () => (isArmed ? decide() : awaitCalm()));
  made.ariaDisabled = "true";
  return made;
}

addEventListener("keydown", (event) => {
  const isTyping = event.key.length === 1 && event.key !== " ";
  if (!isArmed || isTyping || event.repeat) awaitCalm();
}, { capture: true });
addEventListener("focus", awaitCalm);
addEventListener("blur", awaitCalm);
document.addEventListener("visibilitychange", awaitCalm);
