// Keeps the form's list of receipts and the card's check boxes in sync.
// Without this script the boxes are still sent with the form.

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

if (list) {
  list.addEventListener("input", tick);
  for (const box of boxes) box.addEventListener("change", cite);
  tick();
}
