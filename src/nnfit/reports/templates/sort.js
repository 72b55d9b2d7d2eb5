// Clicking a heading sorts by its column, and clicking again reverses the order.
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(a, b, direction) {
  const [x, y] = [Number(a.dataset.value), Number(b.dataset.value)];
  if (isNaN(x) && isNaN(y)) return direction * collator.compare(a.textContent, b.textContent);
  // A cell with no number comes last in either direction.
  return isNaN(x) - isNaN(y) || direction * (x - y);
}

for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  headings.forEach((heading, column) => {
    heading.classList.toggle("numeric", !!body.rows[0]?.cells[column].dataset.value);
    heading.addEventListener("click", () => {
      const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      const rows = [...body.rows];
      body.append(...rows.sort((a, b) => compare(a.cells[column], b.cells[column], direction)));
    });
  });
}
