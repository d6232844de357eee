// Ticked scans are saved as the table that --exclude takes.
const ticked = () => Array.from(document.querySelectorAll(".card input[type=checkbox]:checked"));
const count = () => (document.getElementById("count").textContent = ticked().length);
const cell = (text) => `"${text.replace(/\s+/g, " ").trim().replaceAll('"', '""')}"`;

addEventListener("pageshow", count);
addEventListener("change", count);
addEventListener("click", ({ target }) => {
  if (target.matches(".card img")) target.closest(".card").classList.toggle("large");
});

document.getElementById("save").addEventListener("click", () => {
  const rows = ticked().map((box) => {
    const reason = box.closest(".card").querySelector("input[type=text]").value.trim() || "rejected by eye";
    return `${box.value}\t${cell(reason)}\n`;
  });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["scan\treason\n", ...rows], { type: "text/tab-separated-values" }));
  link.download = "exclude.tsv";
  link.click();
});
