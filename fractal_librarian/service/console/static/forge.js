// Keeps the form's list of receipts and the card's check boxes in sync, and counts characters.
// Without this script the boxes are sent with the form, and the server checks the limits.

const list = document.querySelector("#mark input[name=receipts]");
const boxes = document.querySelectorAll(".cite input");
const cited = () => new Set(list.value.split(/[\s,]+/).filter(Boolean));

function tick() {
  const receipts = cited();
  for (const box of boxes) box.checked = receipts.has(box.value);
}

function cite({ target }) {
  const receipts = cited();
  if (target.checked) receipts.add(target.value);
  else receipts.delete(target.value);
  list.value = [...receipts].join(" ");
  tick();
}

// `maxlength` would silently cut pasted text, so a long text is kept and only blocks sending.
function count(field) {
  const limit = Number(field.dataset.limit);
  const length = [...field.value.trim()].length;
  const problem = length > limit ? `${(length - limit).toLocaleString("en")} too many.` : "";
  field.setCustomValidity(problem && `Shorten this to ${limit.toLocaleString("en")} characters.`);
  const output = field.parentNode.querySelector("output");
  output.value = problem || (length > limit * 0.8 ? `${(limit - length).toLocaleString("en")} left.` : "");
  output.classList.toggle("over", Boolean(problem));
}

function whenChanged(field, update) {
  field.addEventListener("input", update);
  addEventListener("pageshow", update);
  update();
}

if (list) {
  // Only the list is sent, saved in a draft and restored by Back. The boxes follow it.
  for (const box of boxes) {
    box.removeAttribute("name");
    box.autocomplete = "off";
    box.addEventListener("change", cite);
  }
  whenChanged(list, tick);
}
for (const field of document.querySelectorAll("[data-limit]")) whenChanged(field, () => count(field));
for (const plot of document.querySelectorAll(".latest-in-view")) plot.scrollLeft = plot.scrollWidth;
