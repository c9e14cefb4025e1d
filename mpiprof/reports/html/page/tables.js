// Tables that can be sorted by a column, and that show only their first rows until asked.

function sortBy(head) {
  const table = head.closest("table");
  const valueOf = (row) => row.cells[head.cellIndex].dataset.value;
  const isText = head.cellIndex === 0;
  const usual = isText ? "ascending" : "descending";
  const opposite = isText ? "descending" : "ascending";
  const order = head.getAttribute("aria-sort") === usual ? opposite : usual;
  const compare = isText ? (a, b) => valueOf(a).localeCompare(valueOf(b)) : (a, b) => valueOf(a) - valueOf(b);
  const rows = [...table.tBodies[0].rows].sort((a, b) => (order === "ascending" ? compare(a, b) : compare(b, a)));
  table.tBodies[0].append(...rows);
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", order);
}

for (const button of document.querySelectorAll("thead button")) {
  button.addEventListener("click", () => sortBy(button.closest("th")));
}
for (const box of document.querySelectorAll("input[data-all-rows]")) {
  box.addEventListener("change", () => element(box.dataset.allRows).classList.toggle("brief", !box.checked));
}
