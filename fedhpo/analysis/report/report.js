"use strict";
const figures = JSON.parse(document.getElementById("figures").textContent);
// Only buttons that stay on this machine.
const config = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
};
// On a touch screen, a drag should scroll the page.
const dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom";
const plots = [...document.querySelectorAll(".plot")];
plots.forEach((plot, index) => (plot.style.height = `${figures[index].layout.height}px`));
Promise.all(
  plots.map((plot, index) =>
    Plotly.newPlot(
      plot,
      figures[index].data,
      { ...figures[index].layout, dragmode },
      // In a narrow figure the buttons would cover the legend or the data.
      { ...config, displayModeBar: plot.clientWidth < 600 ? false : "hover" },
    ),
  ),
).then(() => (document.body.dataset.drawn = plots.length));
