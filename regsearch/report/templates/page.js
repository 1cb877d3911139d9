"use strict";

const axis = {
  gridcolor: "#edf0f3",
  linecolor: "#c9d0d8",
  zeroline: false,
  automargin: true,
  fixedrange: true, // Or a finger on a plot would zoom it instead of scrolling the page.
  exponentformat: "e",
  title: { standoff: 8 },
};
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#5a6673" },
    margin: { l: 54, r: 14, t: 8, b: 28 },
    showlegend: false,
    hovermode: "closest",
    dragmode: false,
    xaxis: { ...axis, showgrid: false, showline: true, ticks: "outside", tickcolor: "#c9d0d8" },
    yaxis: axis,
  },
};

async function drawPlots() {
  const figures = JSON.parse(document.getElementById("figures").textContent);
  for (const [place, plot] of document.querySelectorAll(".plot").entries()) {
    const { data, layout } = figures[place];
    const config = { displayModeBar: false, responsive: true };
    await Plotly.newPlot(plot, data, { ...layout, template }, config);
    // One at a time, so that the page scrolls meanwhile.
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "all";
}

function offerCopy(button) {
  const code = document.querySelector("#snippet code");
  button.hidden = false;
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // MLflow's viewer and plain HTTP give a page no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  };
}

addEventListener("beforeprint", () => {
  for (const svg of document.querySelectorAll(".plot svg.main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
  }
});
addEventListener("afterprint", () => {
  for (const svg of document.querySelectorAll(".plot svg.main-svg")) svg.removeAttribute("viewBox");
});
document.querySelectorAll("#snippet button").forEach(offerCopy);
drawPlots();
