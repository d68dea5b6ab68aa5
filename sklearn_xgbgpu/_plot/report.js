document.querySelector("input").addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of document.querySelector("#classes tbody").rows)
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
});

const collator = new Intl.Collator(undefined, { numeric: true });
for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.querySelectorAll("th")];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const isText = column === 0 || heading.matches("#classes :last-child");
    const cells = rows.map((row) => {
      const text = row.cells[column].textContent;
      const number = parseFloat(text.replaceAll(",", ""));
      return { row, text, number, isEmpty: isText ? text === "" : isNaN(number) };
    });
    cells.sort((a, b) =>
      a.isEmpty - b.isEmpty || sign * (isText ? collator.compare(a.text, b.text) : a.number - b.number || 0));
    body.replaceChildren();
    for (const { row } of cells) body.append(row);
  }));
}
