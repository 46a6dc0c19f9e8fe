// The table of regions. A column has a `key`, a `title` and a way to `show` a value; it may have a `hint`, and a `bar`
// that says how much of the cell to fill. Columns with nothing in them are left out.

function regionTable(allColumns, defaultSort) {
  const ROWS_AT_FIRST = 30, ROWS_A_STEP = 200;
  const table = byId("regions");
  const columns = [
    { key: "name", title: "region" },
    ...allColumns.filter(({ key }) => regions.some((region) => region[key] != null)),
  ];
  let sorted = [], rowsShown = ROWS_AT_FIRST;

  // The view has the key, after a minus if the order is descending.
  function sorting() {
    const find = (text) => columns.find(({ key }) => key === text?.replace(/^-/, ""));
    const text = find(view.sort) ? view.sort : defaultSort;
    return { column: find(text), isDescending: text?.startsWith("-") };
  }

  function sort() {
    const { column, isDescending } = sorting(), key = column?.key;
    const inOrder = new Intl.Collator("en", { numeric: true }).compare;
    sorted = !column ? regions : regions.toSorted(({ [key]: one }, { [key]: other }) => {
      if (one === null || other === null) return (one === null) - (other === null);
      return (isDescending ? -1 : 1) * (typeof one === "string" ? inOrder(one, other) : one - other);
    });
    columns.forEach((each, place) => {
      table.tHead.rows[0].cells[place].ariaSort = each !== column ? null : isDescending ? "descending" : "ascending";
    });
  }

  function cell(region, { key, show, bar }) {
    if (key === "name") return element("td", {}, regionButton(region));
    const made = element("td", {}, region[key] != null && show(region[key], region));
    return bar ? withBar(made, bar(region)) : made;
  }

  function draw() {
    const found = sorted.filter((region) => region.isMatch), shown = found.slice(0, rowsShown);
    const rowOf = (region) => (region.row ??= element("tr", { region }, columns.map((column) => cell(region, column))));
    setChildren(table.tBodies[0], shown.map(rowOf));
    byId("shown").textContent = shown.length < regions.length ? `${count(shown.length)} of ${count(regions.length)}` : "";
    byId("more-regions").hidden = shown.length === found.length;
  }

  function markChosen() {
    for (const row of table.tBodies[0].rows) row.ariaCurrent = row.region === chosenRegion() ? "true" : null;
  }

  for (const column of columns) {
    const onclick = () => {
      const now = sorting(), isDescending = column === now.column ? !now.isDescending : column.key !== "name";
      changeView({ sort: (isDescending ? "-" : "") + column.key }, { isStep: false });
    };
    table.tHead.rows[0].append(element("th", { title: column.hint ?? "" }, element("button", { onclick }, column.title)));
  }
  table.tBodies[0].onclick = ({ target }) => {
    if (target.tagName === "TD" && getSelection().isCollapsed) choose(target.parentNode.region);
  };
  byId("more-regions").onclick = () => {
    const firstNew = rowsShown;
    rowsShown += ROWS_A_STEP;
    draw();
    markChosen();
    table.tBodies[0].rows[firstNew].querySelector("button").focus();
  };
  watch(["sort"], sort);
  watch(["search"], () => (rowsShown = ROWS_AT_FIRST));
  watch(["sort", "search"], draw);
  watch(["sort", "search", "region"], markChosen);
}

function withBar(cell, share) {
  cell.classList.add("bar");
  cell.style.setProperty("--share", `${100 * clamp(share || 0, 0, 1)}%`);
  return cell;
}
