for (const heading of document.querySelectorAll(".numbers th")) {
  heading.firstElementChild.addEventListener("click", () => {
    const order = heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    const numeric = [...body.rows].some((row) => "value" in cell(row).dataset);
    const blank = (row) => (numeric ? !("value" in cell(row).dataset) : cell(row).textContent === "-");
    const compare = (a, b) =>
      numeric
        ? cell(a).dataset.value - cell(b).dataset.value
        : cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
    const sign = order === "ascending" ? 1 : -1;
    body.append(...[...body.rows].sort((a, b) => blank(a) - blank(b) || sign * compare(a, b) || 0));
  });
}
document.documentElement.classList.add("sortable");

// The cue to scroll shows only under a table that is wider than the screen.
const cues = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    target.previousElementSibling.querySelector(".cue").style.display = target.scrollWidth > target.clientWidth + 1 ? "block" : "none";
  }
});
for (const holder of document.querySelectorAll(".scroll")) cues.observe(holder);
