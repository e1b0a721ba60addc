/**
 * Sort a table's rows by one column. Cells that hold no number come last in either direction.
 * @param {HTMLTableElement} table
 * @param {number} column The first column is text; the others are numeric.
 * @param {boolean} descending
 */
function sortRows(table, column, descending) {
  /** @param {HTMLTableRowElement} row */
  const getText = (row) => row.cells[column]?.textContent ?? "";
  /** @param {HTMLTableRowElement} row */
  const getNumber = (row) => parseFloat(getText(row).replace("−", "-").replace("< ", ""));
  /** @param {HTMLTableRowElement} row */
  const isBlank = (row) => column > 0 && Number.isNaN(getNumber(row));
  const rows = [...table.tBodies[0].rows].sort((a, b) => {
    const order = column ? getNumber(a) - getNumber(b) : getText(a).localeCompare(getText(b));
    return Number(isBlank(a)) - Number(isBlank(b)) || (descending ? -order : order);
  });
  table.tBodies[0].append(...rows);
}

for (const table of document.querySelectorAll("table")) {
  const headers = table.querySelectorAll(".sortable thead th");
  headers.forEach((header, column) => {
    header.querySelector("button")?.addEventListener("click", () => {
      const descending = header.ariaSort !== "descending";
      for (const other of headers) other.ariaSort = null;
      header.ariaSort = descending ? "descending" : "ascending";
      sortRows(table, column, descending);
    });
  });
}

// A printed page cannot be expanded.
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
