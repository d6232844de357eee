// A heading's button sorts its table. A cell's data-value comes before its text, and missing values go last.
for (const button of document.querySelectorAll("table.sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.closest("th");
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const words = new Intl.Collator("en", { numeric: true });
    const keyed = Array.from(body.rows, (row) => {
      const cell = row.cells[heading.cellIndex];
      const text = cell.textContent.trim();
      return { row, text, missing: text === "n/a", number: Number(cell.dataset.value ?? text.replace("\u2212", "-")) };
    });
    keyed.sort((a, b) => a.missing - b.missing || sign * (a.number - b.number || words.compare(a.text, b.text)));
    body.append(...keyed.map((entry) => entry.row));
  });
}

// A click shows a picture at twice the page's width or more, and another click or Escape puts it back.
const shrink = () => document.querySelector("figure.enlarged")?.classList.remove("enlarged");
for (const image of document.querySelectorAll("figure > img")) {
  image.addEventListener("click", () => image.parentElement.classList.toggle("enlarged"));
}
addEventListener("keydown", (event) => event.key === "Escape" && shrink());
addEventListener("beforeprint", shrink);
