"use strict";
// Makes the tables sortable and filterable. Only one page of rows is in the document, and cells are only ever set as text.
// A column's values are in ascending order, so its codes sort as they do. Code 0 is the blank.

const PAGE_ROWS = 25;
const MAX_CHOICES = 200;
const LONG_CELL = 20;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function cell(column, row) {
  const text = column.values[column.codes[row]];
  const made = element("td", { className: column.is_numeric ? "number" : text.length > LONG_CELL ? "long" : "" }, text);
  made.dataset.name = column.name;
  return made;
}

// Blanks come last in both directions.
function sorted(rows, { codes }, sign) {
  return [...rows].sort((a, b) => !codes[a] - !codes[b] || sign * (codes[a] - codes[b]));
}

// Each filter is a control, and a function that gives the test of a row for the control's value.
function filtersOf(data) {
  const search = (text) => {
    const words = text.toLowerCase().split(/\s+/).filter(Boolean);
    const has = (word) => (column) => column.values.map((value) => value.toLowerCase().includes(word));
    const hits = words.map((word) => data.columns.map(has(word)));
    return (row) => hits.every((own) => data.columns.some((column, index) => own[index][column.codes[row]]));
  };
  const filters = [["Search", element("input", { type: "search" }), search]];
  for (const column of data.columns) {
    const end = data.bounds[column.name];
    if (end && column.is_numeric) {
      const numbers = column.values.map((value) => parseFloat(value.replaceAll(",", "").replace("inf", "Infinity")));
      const within = (text) => (row) => (numbers[column.codes[row]] - text) * (end === "min" ? 1 : -1) >= 0;
      const label = `${column.name}, ${end === "min" ? "at least" : "at most"}`;
      filters.push([label, element("input", { type: "number", step: "any", name: column.name }), within]);
    } else if (data.choices.includes(column.name) && column.values.length <= MAX_CHOICES) {
      const codes = [...new Set(column.codes)].sort((a, b) => a - b);
      const options = codes.map((code) => new Option(column.values[code] || "(blank)", code));
      const select = element("select", { name: column.name }, new Option("all", ""), ...options);
      filters.push([column.name, select, (code) => (row) => column.codes[row] === Number(code)]);
    }
  }
  return filters.map(([label, control, testFor]) => ({ label, control, testFor }));
}

function showTable(holder) {
  const data = JSON.parse(holder.querySelector("script").textContent);
  const everyRow = [...data.columns[0].codes.keys()];
  const filters = filtersOf(data);
  const allColumns = element("input", { type: "checkbox", onchange: draw });
  const count = element("span", { className: "count" });
  const back = element("button", { className: "previous", onclick: () => turn(-1) }, "Previous");
  const next = element("button", { className: "next", onclick: () => turn(1) }, "Next");
  const table = holder.querySelector("table");
  let rows = everyRow;
  let first = 0;
  let order = null;

  function turn(pages) {
    first += pages * PAGE_ROWS;
    draw();
  }

  function select() {
    const tests = filters.filter(({ control }) => control.value).map(({ control, testFor }) => testFor(control.value));
    rows = everyRow.filter((row) => tests.every((test) => test(row)));
    if (order) rows = sorted(rows, order.column, order.sign);
    first = 0;
    draw();
  }

  function heading(column, index) {
    const onclick = () => {
      order = { column, sign: order?.column === column ? -order.sign : 1 };
      select();
      table.querySelectorAll("th button")[index].focus({ preventScroll: true });
    };
    const parts = column.name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);
    const made = element("th", { className: column.is_numeric ? "number" : "" }, element("button", { onclick }, ...parts));
    if (order?.column === column) made.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    return made;
  }

  function draw() {
    const columns = allColumns.checked ? data.columns : data.columns.slice(0, data.main);
    const page = rows.slice(first, first + PAGE_ROWS);
    table.replaceChildren(
      element("thead", {}, element("tr", {}, ...columns.map(heading))),
      element("tbody", {}, ...page.map((row) => element("tr", {}, ...columns.map((column) => cell(column, row))))),
    );
    const [from, to, of, kept, total] = [first + 1, first + page.length, rows.length, everyRow.length, data.total].map(
      (number) => number.toLocaleString("en"),
    );
    count.textContent = page.length ? `Rows ${from} to ${to} of ${of}` : "No row matches";
    if (data.total > everyRow.length) count.textContent += `. This page has the first ${kept} of the file's ${total} rows`;
    back.disabled = first === 0;
    next.disabled = first + PAGE_ROWS >= rows.length;
    back.hidden = next.hidden = everyRow.length <= PAGE_ROWS;
  }

  const labels = filters.map(({ label, control }) => element("label", { [control.options ? "onchange" : "oninput"]: select }, label, control));
  table.parentElement.before(element("div", { className: "controls" }, ...labels, element("label", {}, "All columns", allColumns)));
  table.parentElement.after(element("div", { className: "controls" }, back, next, count));
  draw();
}

function unfold(hash) {
  document.getElementById(hash.slice(1))?.querySelector(".topic")?.setAttribute("open", "");
}

document.querySelectorAll(".table").forEach(showTable);
document.querySelectorAll("nav a").forEach((link) => link.addEventListener("click", () => unfold(link.hash)));
unfold(location.hash);
