// Keeps the jobs of a mission up to date. Without it, reloading the page does the same.
const jobs = document.getElementById("jobs");
let shown = "";

async function refresh() {
  // Replacing the links would move the keyboard focus.
  if (!document.hidden && !jobs.contains(document.activeElement)) {
    try {
      const reply = await fetch(jobs.dataset.source);
      if (reply.redirected) return location.reload(); // the login has ended
      const fresh = await reply.text();
      if (reply.ok && fresh !== shown) jobs.innerHTML = shown = fresh;
      jobs.classList.toggle("stale", !reply.ok);
    } catch {
      jobs.classList.add("stale");
    }
  }
  setTimeout(refresh, jobs.querySelector("[data-running]") ? 1000 : 5000);
}

if (jobs) setTimeout(refresh, 1000);
