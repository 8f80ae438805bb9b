// The report's controls and charts. Text from the table reaches the DOM only as text nodes, and Bokeh only as
// PlainText, since Bokeh reads a string as HTML in a tooltip and as TeX in a label.
"use strict";
(() => {
  const INK = "#1d2430";
  const MUTED = "#5b6575";
  const FAINT = "#dde1e7";
  const FONT = "system-ui, sans-serif";
  const MAP_MARKERS = ["circle", "square", "triangle", "diamond", "inverted_triangle"];
  const MAX_MAP_HEIGHT = 440;
  const MAX_TICK_LENGTH = 18;
  const RANGE_ROW_HEIGHT = 28;
  const AXIS_HEIGHT = 60;
  const MIN_FORMULA_SCALE = 0.8; // below this, a layout with shorter lines is preferred

  const partitions = JSON.parse(document.getElementById("partitions").textContent);
  const state = { candidateIndex: 0, label: null };
  const chartsByFigure = new Map();

  const findAll = (selector, root = document) => [...root.querySelectorAll(selector)];
  const findCluster = (label) => partitions[state.candidateIndex].clusters.find((cluster) => cluster.label === label);
  const createText = (text) => new Bokeh.PlainText({ text });
  const truncateTick = (text) =>
    [...text].length > MAX_TICK_LENGTH ? `${[...text].slice(0, MAX_TICK_LENGTH - 1).join("")}…` : text;

  function createTooltip(title, lines) {
    const tooltip = document.createElement("div");
    tooltip.className = "tooltip";
    tooltip.style.cssText = `max-width: min(16rem, 42vw); color: ${INK}; font: 13px/1.35 ${FONT}; overflow-wrap: anywhere`;
    for (const [index, text] of [title, ...lines].entries()) {
      const line = tooltip.appendChild(document.createElement("div"));
      line.textContent = text;
      line.style.fontWeight = index ? "normal" : "bold";
    }
    return tooltip;
  }

  /** Show `describePoint(index)`, a title and lines, while the pointer is over a point of `renderer`. */
  function addTooltips(plot, renderer, describePoint) {
    const tooltips = (_, { index }) => createTooltip(...describePoint(index));
    plot.add_tools(new Bokeh.HoverTool({ renderers: [renderer], tooltips, limit: 1 }));
  }

  function createPlot(options) {
    const plot = Bokeh.Plotting.figure({
      sizing_mode: "stretch_width",
      tools: [],
      toolbar_location: null,
      outline_line_color: null,
      ...options,
    });
    for (const axis of [...plot.xaxes, ...plot.yaxes]) {
      axis.setv({
        axis_line_color: FAINT,
        major_tick_line_color: null,
        minor_tick_line_color: null,
        major_label_text_color: MUTED,
        major_label_text_font: FONT,
        major_label_text_font_size: "12px",
        axis_label_text_color: MUTED,
        axis_label_text_font: FONT,
        axis_label_text_font_style: "normal",
      });
      axis.ticker.desired_num_ticks = 4;
      axis.formatter.power_limit_high = 9;
    }
    return plot;
  }

  /** Replace the numbers on `axis` with `ticks`, an array of [position, text]. */
  function setTickLabels(axis, ticks) {
    axis.ticker = new Bokeh.FixedTicker({ ticks: ticks.map(([position]) => position) });
    axis.major_label_overrides = new Map(ticks.map(([position, text]) => [position, createText(text)]));
  }

  /** Return a plot with one row for each of `names`, from top to bottom, at y = 0, 1, ... */
  function createRowPlot(names) {
    const plot = createPlot({
      height: AXIS_HEIGHT + RANGE_ROW_HEIGHT * names.length,
      y_range: new Bokeh.Range1d({ start: names.length - 0.5, end: -0.5 }),
    });
    setTickLabels(plot.yaxes[0], [...names.entries()]);
    plot.ygrid.visible = false;
    return plot;
  }

  function drawMap(figure, mapIndex) {
    const { x, y, label: labels, size: sizes, names } = partitions[state.candidateIndex].maps[mapIndex];
    const plot = createPlot({
      height: Math.min(MAX_MAP_HEIGHT, figure.clientWidth),
      match_aspect: true,
      background_fill_color: null,
      border_fill_color: null,
    });
    plot.axis.visible = plot.grid.visible = false;
    const source = new Bokeh.ColumnDataSource({
      data: {
        x,
        y,
        color: labels.map((label) => findCluster(label)?.color ?? FAINT),
        marker: labels.map((label) => (label < 0 ? "circle_x" : MAP_MARKERS[label % MAP_MARKERS.length])),
        alpha: labels.map(() => 1),
      },
    });
    const renderer = plot.scatter({
      source,
      x: { field: "x" },
      y: { field: "y" },
      marker: { field: "marker" },
      size: labels.length > 60 ? 11 : 16,
      fill_color: { field: "color" },
      fill_alpha: { field: "alpha" },
      line_color: "white",
    });
    renderer.selection_glyph = renderer.nonselection_glyph = null;
    const describeMarker = (index) => [
      findCluster(labels[index])?.name ?? `Cluster ${labels[index]}`,
      [`${sizes[index]} similar rows`, ...(names?.[index] ?? [])],
    ];
    addTooltips(plot, renderer, describeMarker);
    plot.add_tools(new Bokeh.TapTool({ renderers: [renderer], mode: "replace" }));
    source.selected.properties.indices.change.connect(() => {
      const [index] = source.selected.indices;
      if (index === undefined) return;
      // A touch screen shows no tooltip, and a tooltip's text cannot be copied.
      const [title, lines] = describeMarker(index);
      figure.querySelector("output").textContent = `${title}: ${lines.join(", ")}`;
      if (findCluster(labels[index])) selectCluster(labels[index]);
    });
    const highlightCluster = () => {
      source.data = { ...source.data, alpha: labels.map((label) => (label === state.label ? 0.95 : 0.4)) };
    };
    highlightCluster();
    return { plot, highlightCluster };
  }

  function drawRanges(_, columnIndex) {
    const { labels, quantiles, texts, ticks } = partitions[state.candidateIndex].columns[columnIndex];
    const clusters = labels.map((label) => findCluster(label) ?? { name: "All rows", color: MUTED });
    const plot = createRowPlot(clusters.map(({ name }) => truncateTick(name)));
    if (ticks.length) {
      setTickLabels(plot.xaxes[0], ticks);
      plot.xaxes[0].major_label_policy = new Bokeh.NoOverlap();
      plot.xgrid.visible = false;
      plot.min_border_right = AXIS_HEIGHT; // for the last level's text
    }
    const y = [...labels.keys()].filter((index) => quantiles[index]);
    const [low, left, median, right, high] = [0, 1, 2, 3, 4].map((rank) => y.map((index) => quantiles[index][rank]));
    const color = y.map((index) => clusters[index].color);
    const hoverTarget = plot.hbar({ y, left: Math.min(...low), right: Math.max(...high), height: 1, alpha: 0 });
    plot.segment({ x0: low, x1: high, y0: y, y1: y, line_color: color, line_width: 2 });
    plot.hbar({ y, left, right, height: 0.55, color });
    plot.scatter({ x: median, y, size: 9, fill_color: "white", line_color: INK });
    addTooltips(plot, hoverTarget, (index) => {
      const row = texts[y[index]];
      const lines = [`Median: ${row[2]}`, `Middle half: ${row[1]} to ${row[3]}`, `Nine in ten: ${row[0]} to ${row[4]}`];
      return [clusters[y[index]].name, lines];
    });
    return { plot };
  }

  function drawSeries(figure) {
    const { series, xLabel, yLabel, yTicks, hasIntegerX } = JSON.parse(figure.querySelector("script").textContent);
    const plot = yTicks ? createRowPlot(yTicks) : createPlot({ height: 280 });
    plot.xaxes[0].axis_label = createText(xLabel);
    plot.yaxes[0].axis_label = createText(yLabel);
    if (hasIntegerX) plot.xaxes[0].ticker.min_interval = 1;
    const restoreNaN = (values) => values.map((value) => value ?? NaN);
    for (const { name, color, glyph, ...coordinates } of series) {
      const [x, y] = [coordinates.x, coordinates.y].map(restoreNaN);
      if (glyph === "bundle") {
        plot.multi_line({ xs: x.map(restoreNaN), ys: x.map(() => y), line_color: color, line_alpha: 0.3 });
        continue;
      }
      if (glyph === "line") plot.line({ x, y, line_color: color, line_width: 2 });
      if (glyph === "step") plot.step({ x, y, line_color: color, line_width: 2, mode: "after" });
      const style = glyph === "ring" ? { size: 15, fill_color: null, line_width: 2 } : { size: 5, fill_color: color };
      const renderer = plot.scatter({ x, y, line_color: color, ...style });
      if (glyph === "ring") continue; // the point inside it has the tooltip
      addTooltips(plot, renderer, (index) => [
        name,
        [`${xLabel}: ${x[index]}`, yTicks ? yTicks[y[index]] : `${yLabel}: ${y[index]}`],
      ]);
    }
    return { plot };
  }

  async function drawFigure(figure) {
    const draw = "map" in figure.dataset ? drawMap : "ranges" in figure.dataset ? drawRanges : drawSeries;
    const previousChart = chartsByFigure.get(figure);
    const chart = draw(figure, figure.querySelector("select")?.selectedIndex ?? 0);
    chartsByFigure.set(figure, chart);
    const container = figure.querySelector(".chart");
    container.style.height = `${chart.plot.height}px`; // so that the page does not shift during a redraw
    container.ariaBusy = "true";
    // Each redraw waits for the previous one, so that a container never keeps two plots.
    chart.view = Promise.resolve(previousChart?.view).then((previousView) => {
      previousView?.remove();
      return Bokeh.Plotting.show(chart.plot, container);
    });
    await (await chart.view).ready;
    container.ariaBusy = "false";
  }

  /** Bokeh measures its container, so a figure is drawn when it first becomes visible. */
  function drawVisibleFigures() {
    for (const figure of findAll("figure")) {
      const isVisible = !figure.closest("[hidden], details:not([open])");
      if (isVisible && !chartsByFigure.has(figure)) drawFigure(figure);
    }
  }

  function selectCluster(label) {
    state.label = label;
    for (const button of findAll("[data-cluster]")) button.ariaPressed = Number(button.dataset.cluster) === label;
    for (const profile of findAll("[data-profile]")) profile.hidden = Number(profile.dataset.profile) !== label;
    for (const chart of chartsByFigure.values()) chart.highlightCluster?.();
  }

  function selectCandidate(index) {
    state.candidateIndex = index;
    for (const element of findAll("[data-candidate]")) {
      element.hidden = !element.dataset.candidate.split(" ").includes(String(index));
    }
    for (const button of findAll(".cards [data-switch]")) button.ariaPressed = Number(button.dataset.switch) === index;
    selectCluster(partitions[index].clusters[0].label);
    drawVisibleFigures();
    fitFormula();
  }

  function selectColumn(link) {
    const figure = document.querySelector(`[data-candidate="${state.candidateIndex}"] [data-ranges]`);
    figure.querySelector("select").selectedIndex = Number(link.dataset.column);
    drawFigure(figure);
  }

  /** Show the formula's widest layout that fits its container, and scale it down as far as needed. */
  function fitFormula() {
    const layouts = findAll(".formula > div");
    for (const layout of layouts) {
      for (const other of layouts) other.hidden = other !== layout;
      layout.style.zoom = 1;
      const scale = Math.min(1, (layout.clientWidth - 4) / layout.firstElementChild.scrollWidth);
      if (scale > 0) layout.style.zoom = scale;
      if (scale >= MIN_FORMULA_SCALE) break;
    }
  }

  document.addEventListener("click", ({ target }) => {
    const control = target.closest("[data-cluster], [data-switch], [data-column]");
    if (!control) return;
    if ("column" in control.dataset) selectColumn(control);
    else if ("switch" in control.dataset) selectCandidate(Number(control.dataset.switch));
    else {
      selectCluster(Number(control.dataset.cluster));
      if (control.closest("table")) document.getElementById("map").scrollIntoView();
    }
  });
  document.addEventListener("change", ({ target }) => drawFigure(target.closest("figure")));
  document.addEventListener("toggle", drawVisibleFigures, true);
  window.addEventListener("resize", fitFormula);
  selectCandidate(0);
})();
