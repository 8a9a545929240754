{
  const search = document.getElementById("search");
  const [box, tally] = search.children;
  const rows = [...document.querySelectorAll("#decisions tbody tr")];
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("\n").toLowerCase());

  const filter = () => {
    const wanted = box.value.trim().toLowerCase();
    rows.forEach((row, index) => (row.hidden = !texts[index].includes(wanted)));
    const shown = rows.filter((row) => !row.hidden).length;
    tally.textContent = `${shown.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows`;
  };

  box.addEventListener("input", filter);
  addEventListener("beforeprint", () => {
    box.value = "";
    filter();
  });
  search.hidden = false;
  filter();
}
