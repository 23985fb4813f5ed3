// Keeps what is typed into any form until the server has accepted it. A draft survives a refusal,
// a reload, Back, another form's submission and the end of a login. Logging out deletes all drafts.
//
// A draft belongs to the signer and the form's action. Forms with the same `data-draft` share one.

const { signer, accepted, refused } = document.body.dataset;
const PREFIX = `draft ${JSON.stringify(signer)} `;
const MAX_AGE_MS = 7 * 24 * 3600 * 1000;

const actionOf = (form) => new URL(form.getAttribute("action") ?? "", location.href);
const nameOf = (form) => PREFIX + (form.dataset.draft ?? actionOf(form).pathname + actionOf(form).search);
const read = (name) => JSON.parse(localStorage.getItem(name)) ?? { fields: {} };
const ownDrafts = () => Object.keys(localStorage).filter((name) => name.startsWith(PREFIX));
const isPosted = (form) => form?.getAttribute("method") === "post";
const isTicked = (control) => ["checkbox", "radio"].includes(control.type);
const idOf = (control) => (isTicked(control) ? `${control.name}=${control.value}` : control.name);
const valueOf = (control) => (isTicked(control) ? control.checked : control.value);

function controlsOf(form) {
  const skipped = ["hidden", "password", "submit", "button", "fieldset"];
  return [...form.elements].filter((control) => control.name && !skipped.includes(control.type));
}

function save(form, sent) {
  const { fields } = read(nameOf(form));
  for (const control of controlsOf(form)) {
    fields[idOf(control)] = { value: valueOf(control), served: control.defaultValue };
  }
  localStorage.setItem(nameOf(form), JSON.stringify({ fields, sent, at: Date.now() }));
}

export function restore() {
  for (const form of [...document.forms].filter(isPosted)) {
    const { fields } = read(nameOf(form));
    const changed = controlsOf(form).filter((control) => {
      const kept = fields[idOf(control)];
      // Text that the server has filled in since the draft was saved is newer than the draft.
      const outdated = control.defaultValue && control.defaultValue !== kept?.served;
      return kept && !outdated && kept.value !== valueOf(control);
    });
    for (const control of changed) {
      control[isTicked(control) ? "checked" : "value"] = fields[idOf(control)].value;
      control.closest("details")?.setAttribute("open", "");
    }
    for (const control of changed) control.dispatchEvent(new Event("input"));
  }
}

function showRefusalAtItsForm() {
  const sentFromHere = (form) => isPosted(form) && read(nameOf(form)).sent === refused;
  const form = refused && [...document.forms].find(sentFromHere);
  const problem = document.getElementById("problem");
  if (form && problem) {
    form.prepend(problem);
    form.closest("details")?.setAttribute("open", "");
    problem.focus();
  }
}

for (const name of ownDrafts()) {
  const { sent, at } = read(name);
  if ((accepted && sent === accepted) || Date.now() - at > MAX_AGE_MS) localStorage.removeItem(name);
}
for (const kind of ["input", "change"]) {
  document.addEventListener(kind, ({ target }) => isPosted(target.form) && save(target.form));
}
document.addEventListener("submit", ({ target: form }) => {
  if (actionOf(form).pathname === "/logout") ownDrafts().forEach((name) => localStorage.removeItem(name));
  else if (isPosted(form)) save(form, form.elements.form_key.value.split(".").pop());
});
addEventListener("pageshow", restore);
restore();
showRefusalAtItsForm();
