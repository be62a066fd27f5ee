// The tables of `pumice compare`. They come worked out, so they say what the terminal says.

function drawComparison() {
  if (!state.data.comparison) return;
  const { sections, caveats, verdicts } = state.data.comparison;
  const cell = (span) => (typeof span === "string" ? span : element("span", { class: span[1] }, span[0]));
  const verdict = ({ text, failed }) =>
    element("li", {}, element("b", { class: failed ? "red" : "green" }, failed ? "Failed " : "Passed "), text);
  fill("verdicts", verdicts.map(verdict));
  fill("comparison-tables", sections.map(({ title, headers, rows }) => table(title, headers, rows, (row) => row.map(cell))));
  fill("caveats", caveats.join(" "));
  for (const id of ["comparison", "sides"]) byId(id).hidden = false;
  byId("tiles").hidden = true;
}
