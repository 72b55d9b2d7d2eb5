// Looks into each framed report once all have loaded, and leaves what it saw as the page's text.
function inspect(frame) {
  const page = frame.contentDocument;
  const column = (index) => [...page.querySelector("#jobs tbody").rows].map((row) => row.cells[index].textContent);
  const sortBy = (name) => {
    const buttons = [...page.querySelectorAll("#jobs button")];
    const index = buttons.findIndex((button) => button.textContent === name);
    buttons[index].click();
    return column(index);
  };
  return {
    text: page.body.innerText,
    images: page.images.length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map((entry) => entry.name),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    chartWidths: [...page.querySelectorAll(".chart > svg")].map((chart) => chart.clientWidth),
    sorted: page.querySelector("#jobs") && ["held-out", "held-out", "optimizer.lr", "status"].map(sortBy),
  };
}

addEventListener("load", () => {
  const frames = [...document.querySelectorAll("iframe")];
  const seen = Object.fromEntries(frames.map((frame) => [frame.name, inspect(frame)]));
  document.body.textContent = JSON.stringify(seen);
});
